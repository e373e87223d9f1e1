"""Makes the signatures of rows from the perceptual hashes of their images.

Of a hash's 256 bits, 64 are the signature's `check`. Each of its `bands` is a sample of the other 192.
"""

import math
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels.instructions import HASH_FACTOR
from dj_assets.media.files import BrokenMedia, files_by_row
from dj_assets.media.images import ImageReader
from dj_assets.media.in_processes import measure_in_processes
from dj_assets.media.perceptual_hash import WAVES_PER_AXIS
from dj_assets.stages.dedup.config import Image
from dj_assets.stages.dedup.hashing import hash_groups
from dj_assets.stages.dedup.summarizing import Summary

HASH_BITS = WAVES_PER_AXIS**2
CHECK_BITS = 64
BAND_COUNT = 24
BAND_MATCH_CHANCE = 0.1
"""A band is so wide that two images at the greatest distance share it this often, and so share some band 92% of the
time. Nearer ones nearly always do."""

_IS_IN_CHECK = (np.add.outer(np.arange(WAVES_PER_AXIS), np.arange(WAVES_PER_AXIS)) % 4 == 0).ravel()


class _Hashes(NamedTuple):
    bits: NumpyArray
    """A row of bits for each image, in the order of the rows."""
    counts: NumpyArray
    """How many of them each row has. It has none if one of its images cannot be read."""
    problems: dict[int, str]


def summarize_images(config: Image, batch: pa.RecordBatch, reader: ImageReader) -> Summary:
    hashes = _hash_images(config, batch, reader)
    groups = hash_groups(batch, config.per)[:, :1] if config.per else np.zeros((len(batch), 1), np.int64)
    if config.match == "all":
        bands, checks = _bands_and_checks(_combine(hashes), config.distance)
        columns = {"bands": arrays.from_numpy(bands ^ groups), "check": arrays.from_numpy(checks)}
    else:
        bands, checks = _bands_and_checks(hashes.bits, config.distance)
        bands ^= np.repeat(groups, hashes.counts, axis=0)
        bounds = arrays.offsets_from_lengths(hashes.counts * BAND_COUNT)
        columns = {
            "bands": arrays.lists_from_values(bounds, bands.ravel()),
            "check": arrays.lists_from_values(bounds, np.repeat(checks, BAND_COUNT)),
        }
    summary = Summary.of(batch, columns, hashes.counts > 0, hashes.problems)
    return summary._replace(with_several_images=int((hashes.counts > 1).sum()))


def _hash_images(config: Image, batch: pa.RecordBatch, reader: ImageReader) -> _Hashes:
    hashes: list[bytes] = []
    counts = np.zeros(len(batch), np.int64)
    problems = {}
    files_of_rows = files_by_row(batch, "image", config.parts)
    measure_in_processes(reader, chain.from_iterable(files_of_rows))
    for row, files in enumerate(files_of_rows):
        try:
            hashes += [reader.measure(file).perceptual_hash for file in files]
            counts[row] = len(files)
        except BrokenMedia as error:
            problems[row] = str(error)
    return _Hashes(np.unpackbits(np.frombuffer(b"".join(hashes), np.uint8)).reshape(-1, HASH_BITS), counts, problems)


def _combine(hashes: _Hashes) -> NumpyArray:
    """Return one hash for each row. Those of two rows differ in about as many bits as those of their images do in all.

    Each image's bits are shifted by its place in the row, so that two copies of one image do not cancel out.
    """
    combined = np.zeros((len(hashes.counts), HASH_BITS), np.uint8)
    starts = arrays.offsets_from_lengths(hashes.counts)[:-1]
    for place in range(int(hashes.counts.max())):
        has_image = hashes.counts > place
        combined[has_image] ^= np.roll(hashes.bits[starts[has_image] + place], place, axis=1)
    return combined


def _bands_and_checks(bits: NumpyArray, distance: int) -> tuple[NumpyArray, NumpyArray]:
    checks = np.ascontiguousarray(np.packbits(bits[:, _IS_IN_CHECK], axis=1)).view("<i8")[:, 0]
    bands = np.empty((len(bits), BAND_COUNT), np.int64)
    for band, sampled_bits in enumerate(_band_bits(distance)):
        values = bits[:, sampled_bits] @ (1 << np.arange(len(sampled_bits)))
        bands[:, band] = (values * BAND_COUNT + band) * HASH_FACTOR  # All bands are sorted together.
    return bands, checks


@cache
def _band_bits(distance: int) -> list[list[int]]:
    """Return the positions of the bits of each band."""
    width = int(math.log(BAND_MATCH_CHANCE) / math.log(1 - max(distance, 3) / CHECK_BITS))
    candidates = np.flatnonzero(~_IS_IN_CHECK).tolist()

    def sample(seed: int) -> list[int]:
        return sorted(candidates, key=lambda bit: xxhash.xxh3_64_intdigest(bytes([bit]), seed))[:width]

    return [sample(band) for band in range(BAND_COUNT)]
