"""Describes new strings by how they differ from old ones, so that a text that was cleaned need not be stored again.

An *edit* is three counts of bytes: keep so many of the old string, then drop so many, then insert so many. What is left
after a string's last edit is kept. The inserted bytes are held beside the edits.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import VECTOR_BYTES, copy_bytes, lowest_bit, match_bytes, unequal_bytes

EDIT_WIDTH = 3
ANCHOR_BYTES = 16
"""After a difference, the two strings are taken to agree again where this many bytes do."""
DROPS_SEARCHED = 256
DROPS_SEARCHED_PER_INSERTED_BYTE = 64
"""The search for that place reaches further the more has to be inserted, so its time stays in step with the text."""


class Edits(NamedTuple):
    counts: pa.Array
    """For each string, a list of the counts of its edits, end to end."""
    inserted: pa.Array
    """For each string, the bytes that its edits insert. It is null where the new string is."""


def find_edits(old: pa.Array, new: pa.Array) -> Edits:
    """Return edits that turn each string or binary value into the new one. They are few, but not the fewest."""
    old_data, old_bounds = _bytes_and_bounds(old)
    new_data, new_bounds = _bytes_and_bounds(new)
    max_edits = len(new_data) // ANCHOR_BYTES + len(new)
    counts = np.empty(EDIT_WIDTH * max_edits, np.int64)
    count_bounds = np.zeros(len(new) + 1, np.int64)
    inserted = np.empty(len(new_data), np.uint8)
    inserted_bounds = np.zeros(len(new) + 1, np.int64)
    if not old.equals(new):
        _find_edits(new_data, new_bounds, old_data, old_bounds, counts, count_bounds, inserted, inserted_bounds)
    inserted_values = arrays.binary_from_buffer(inserted_bounds, inserted[: inserted_bounds[-1]])
    count_lists = arrays.lists_from_values(count_bounds, counts[: count_bounds[-1]])
    return Edits(count_lists, _with_nulls_of(new, inserted_values))


def apply_edits(old: pa.Array, edits: Edits) -> pa.Array:
    """Return the new values, of the same type as the old."""
    data, bounds = _bytes_and_bounds(old)
    count_bounds, counts = arrays.offsets_and_values(edits.counts)
    if len(counts):
        inserted = arrays.value_bytes(edits.inserted)
        new_data = np.empty(len(data) + len(inserted), np.uint8)
        new_bounds = np.zeros(len(old) + 1, np.int64)
        _apply_edits(data, bounds, counts, count_bounds, inserted, new_data, new_bounds)
        data, bounds = new_data[: new_bounds[-1]], new_bounds
    return _with_nulls_of(edits.inserted, arrays.binary_from_buffer(bounds, data, old.type))


def _bytes_and_bounds(values: pa.Array) -> tuple[NumpyArray, NumpyArray]:
    """Return the values end to end, and their offsets from zero. A null counts as empty."""
    if values.null_count:
        values = values.fill_null(arrays.empty_values(1, values.type)[0])
    bounds = arrays.offsets(values)
    return arrays.value_bytes(values), bounds - bounds[0]


def _with_nulls_of(model: pa.Array, values: pa.Array) -> pa.Array:
    if not model.null_count:
        return values
    _, validity = model.is_valid().buffers()
    return pa.Array.from_buffers(values.type, len(values), [validity, *values.buffers()[1:]])


@kernel(interpreted_rate=5_000_000)
def _find_edits(
    new: NumpyArray, new_bounds: NumpyArray, old: NumpyArray, old_bounds: NumpyArray,
    counts: NumpyArray, count_bounds: NumpyArray, inserted: NumpyArray, inserted_bounds: NumpyArray,
) -> None:  # fmt: skip
    counts_end = 0
    inserted_end = 0
    for row in range(len(new_bounds) - 1):
        old_at, old_end = old_bounds[row], old_bounds[row + 1]
        new_at, new_end = new_bounds[row], new_bounds[row + 1]
        while True:
            kept = _count_equal(old, old_at, new, new_at, min(old_end - old_at, new_end - new_at))
            old_at += kept
            new_at += kept
            if old_at == old_end and new_at == new_end:
                break
            old_next, new_next = _find_agreement(old, old_at, old_end, new, new_at, new_end)
            counts[counts_end] = kept
            counts[counts_end + 1] = old_next - old_at
            counts[counts_end + 2] = new_next - new_at
            counts_end += EDIT_WIDTH
            inserted_end = copy_bytes(new, new_at, new_next, inserted, inserted_end)
            old_at, new_at = old_next, new_next
        count_bounds[row + 1] = counts_end
        inserted_bounds[row + 1] = inserted_end


@kernel_helper
def _count_equal(old: NumpyArray, old_at: int, new: NumpyArray, new_at: int, limit: int) -> int:
    """Return how many bytes are equal from these positions on, up to `limit`."""
    count = 0
    while count + VECTOR_BYTES <= limit:
        differences = unequal_bytes(old, old_at + count, new, new_at + count)
        if differences:
            return count + lowest_bit(differences)
        count += VECTOR_BYTES
    while count < limit and old[old_at + count] == new[new_at + count]:
        count += 1
    return count


@kernel_helper
def _find_agreement(
    old: NumpyArray, old_at: int, old_end: int, new: NumpyArray, new_at: int, new_end: int
) -> tuple[int, int]:
    """Return positions from which `ANCHOR_BYTES` of the two strings are equal, or else their ends."""
    skipped = 0
    while new_at + skipped + ANCHOR_BYTES <= new_end:
        anchor = new_at + skipped
        reach = DROPS_SEARCHED + DROPS_SEARCHED_PER_INSERTED_BYTE * skipped
        last_start = min(old_at + reach, old_end - ANCHOR_BYTES)
        for block in range(old_at, last_start + 1, VECTOR_BYTES):
            candidates = match_bytes(old, block, new[anchor] + 0, new[anchor] + 0)
            while candidates:
                start = block + lowest_bit(candidates)
                if start <= last_start and _count_equal(old, start, new, anchor, ANCHOR_BYTES) == ANCHOR_BYTES:
                    return start, anchor
                candidates &= candidates - 1
        skipped = 2 * skipped + 1
    return old_end, new_end


@kernel(interpreted_rate=50_000_000)
def _apply_edits(
    old: NumpyArray, old_bounds: NumpyArray, counts: NumpyArray, count_bounds: NumpyArray, inserted: NumpyArray,
    new: NumpyArray, new_bounds: NumpyArray,
) -> None:  # fmt: skip
    new_end = 0
    inserted_at = 0
    for row in range(len(old_bounds) - 1):
        old_at = old_bounds[row]
        for edit in range(count_bounds[row], count_bounds[row + 1], EDIT_WIDTH):
            new_end = copy_bytes(old, old_at, old_at + counts[edit], new, new_end)
            old_at += counts[edit] + counts[edit + 1]
            new_end = copy_bytes(inserted, inserted_at, inserted_at + counts[edit + 2], new, new_end)
            inserted_at += counts[edit + 2]
        new_end = copy_bytes(old, old_at, old_bounds[row + 1], new, new_end)
        new_bounds[row + 1] = new_end
