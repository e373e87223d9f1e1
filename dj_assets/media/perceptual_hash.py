"""A hash of what an image looks like, in which few bits change when the image is resized or compressed again.

The image is shrunk to a grey square, and each of 256 bits says whether one of its cosine waves is stronger than the
median. pHash has only the 64 slowest waves, and so takes two pages of text for copies because they share a layout.
"""

import numpy as np
import xxhash
from PIL import Image

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.media.pixels import turn_upright

SQUARE_SIDE = 64
WAVES_PER_AXIS = 16
WAVE_SCALE = 256
"""The waves are whole numbers of up to this size, so that every machine computes the same sums."""
MIN_WAVE_AMPLITUDE = 0.01
"""In grey levels. With a median wave that is weaker, the bits are mostly noise, as in a blank image or a gradient."""

_POSITIONS = (np.arange(SQUARE_SIDE) + 0.5) / SQUARE_SIDE
_WAVES = np.rint(WAVE_SCALE * np.cos(np.pi * np.outer(np.arange(WAVES_PER_AXIS), _POSITIONS)))
_MIN_STRENGTH = MIN_WAVE_AMPLITUDE * (WAVE_SCALE * SQUARE_SIDE / 2) ** 2


def perceptual_hash(grey: Image.Image, orientation: int, file_digest: bytes) -> bytes:
    """Return 32 bytes. An image with too little in it to be recognized gets a hash that only its own file has."""
    square = grey.resize((SQUARE_SIDE, SQUARE_SIDE), Image.Resampling.BILINEAR, reducing_gap=1.5)
    strengths = _WAVES @ np.asarray(turn_upright(square, orientation), np.float64) @ _WAVES.T
    if _median(np.abs(strengths)) < _MIN_STRENGTH:
        return file_digest + xxhash.xxh3_128_digest(file_digest)
    return np.packbits(strengths > _median(strengths)).tobytes()


def _median(values: NumpyArray) -> float:
    """Return the lower of the two middle values."""
    return float(np.sort(values, axis=None)[(values.size - 1) // 2])
