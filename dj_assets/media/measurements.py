"""All that the filters and dedup want to know of an image's pixels, so that one decoding serves them all."""

import struct
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from dj_assets.media.perceptual_hash import perceptual_hash

MEASURED_SIDE = 256
"""An image is measured with its longer side shrunk to this, so that its resolution does not matter."""
_STORED_FORM = struct.Struct("<d32s")


class Measurements(NamedTuple):
    sharpness: float
    perceptual_hash: bytes

    @classmethod
    def of(cls, grey: Image.Image, digest: bytes) -> Self:
        """Measure an image that has been shrunk to `MEASURED_SIDE`. `digest` is the hash of its file."""
        return cls(sharpness_of(grey), perceptual_hash(grey, digest))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*_STORED_FORM.unpack(stored))

    def to_bytes(self) -> bytes:
        return _STORED_FORM.pack(*self)


def sharpness_of(grey: Image.Image) -> float:
    """Return the variance of the Laplacian: of how much each pixel differs from its four neighbours."""
    if min(grey.size) < 3:
        return 0.0
    pixels = np.asarray(grey).astype(np.int16)
    neighbours = pixels[:-2, 1:-1] + pixels[2:, 1:-1] + pixels[1:-1, :-2] + pixels[1:-1, 2:]
    laplacian = (neighbours - 4 * pixels[1:-1, 1:-1]).astype(np.int32)
    mean = laplacian.sum(dtype=np.int64) / laplacian.size
    mean_square = np.square(laplacian).sum(dtype=np.int64) / laplacian.size
    return round(float(mean_square - mean**2), 2)
