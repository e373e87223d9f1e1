"""All that the filters and dedup want to know of an image's pixels, so that one decoding serves them all."""

import math
import struct
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from dj_assets.media import pixels

_STORED_FORM = struct.Struct("<32sd")


class Measurements(NamedTuple):
    perceptual_hash: bytes
    sharpness: float | None
    """At `MEASURED_SIDE`. It is None if no rule was known to want it."""

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        perceptual_hash, sharpness = _STORED_FORM.unpack(stored)
        return cls(perceptual_hash, None if math.isnan(sharpness) else sharpness)

    def to_bytes(self) -> bytes:
        return _STORED_FORM.pack(self.perceptual_hash, math.nan if self.sharpness is None else self.sharpness)


def sharpness_of(grey: Image.Image, size: pixels.Size) -> float:
    """Return the variance of the Laplacian at a size: of how much each pixel differs from its four neighbours."""
    if min(size) < 3:
        return 0.0
    levels = np.asarray(pixels.resize(grey, size)).astype(np.int16)
    neighbours = levels[:-2, 1:-1] + levels[2:, 1:-1] + levels[1:-1, :-2] + levels[1:-1, 2:]
    laplacian = (neighbours - 4 * levels[1:-1, 1:-1]).astype(np.int32)
    mean = laplacian.sum(dtype=np.int64) / laplacian.size
    mean_square = np.square(laplacian).sum(dtype=np.int64) / laplacian.size
    return round(float(mean_square - mean**2), 2)
