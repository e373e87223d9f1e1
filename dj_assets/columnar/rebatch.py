"""Joins and cuts batches, so that they have a bounded size in bytes or end at fixed row counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.sizes import frame_row_sizes, row_sizes

LabelledBatch = tuple[str, pa.RecordBatch]
"""A batch with a label, such as its split. Only batches with the same label are joined."""

MAX_ROWS_MEASURED = 1 << 16
"""How many rows are measured at once, since their sizes take memory too."""
MIN_LONE_GROUP_BYTES = 1 << 20
"""A multiple of rows that takes this much is worth a batch of its own."""


def ranges_within(sizes: NumpyArray, max_bytes: int) -> Iterator[slice]:
    """Yield ranges of items, given their sizes, that take at most `max_bytes`. A larger item is a range by itself."""
    starts = arrays.offsets_from_lengths(sizes)
    first = 0
    while first < len(sizes):
        end_of_fitting = int(np.searchsorted(starts, starts[first] + max_bytes, "right")) - 1
        end = max(end_of_fitting, first + 1)
        yield slice(first, end)
        first = end


def cut_by_bytes(
    batch: pa.RecordBatch, max_bytes: int, extra_row_bytes: int = 0
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield slices of at most `max_bytes`, or else of one row, each with its size.

    Each row counts as `extra_row_bytes` larger than it is.
    """
    for start in range(0, batch.num_rows, MAX_ROWS_MEASURED):
        measured = batch.slice(start, MAX_ROWS_MEASURED)
        sizes = row_sizes(measured) + extra_row_bytes
        for rows in ranges_within(sizes, max_bytes):
            yield measured[rows], int(sizes[rows].sum())


def cut_frame(frame: pl.DataFrame, max_bytes: int) -> Iterator[pl.DataFrame]:
    """Yield slices of at most about `max_bytes`, or else of one row."""
    for rows in ranges_within(frame_row_sizes(frame), max_bytes):
        yield frame[rows]


def join_small(batches: Iterable[pa.RecordBatch], max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Join neighbours whose buffers take at most `max_bytes` together. A larger batch is passed on without a copy."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        size = batch.get_total_buffer_size()
        if waiting and waiting_bytes + size > max_bytes:
            yield _take_joined(waiting)
            waiting_bytes = 0
        waiting.append(batch)
        waiting_bytes += size
        if waiting_bytes >= max_bytes:
            yield _take_joined(waiting)
            waiting_bytes = 0
    if waiting:
        yield _take_joined(waiting)


def _take_joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empty a list of batches, and return them as one."""
    joined = pa.concat_batches(parts) if len(parts) > 1 else parts[0]
    parts.clear()
    return joined


def in_multiples(batches: Iterable[LabelledBatch], rows: int) -> Iterator[LabelledBatch]:
    """Yield batches whose lengths are multiples of the count `rows`, except for the last one of each label."""
    waiting: dict[str, list[pa.RecordBatch]] = defaultdict(list)
    for label, batch in batches:
        parts = waiting[label]
        missing_rows = -sum(map(len, parts)) % rows
        if len(batch) < missing_rows:
            parts.append(batch)
            continue
        start = 0
        end = len(batch) - (len(batch) - missing_rows) % rows
        if parts:
            # Joining copies the rows, so where they are large it takes only those that complete the waiting ones.
            is_large = batch.nbytes * rows >= MIN_LONE_GROUP_BYTES * len(batch)
            start = missing_rows if is_large else end
            parts.append(batch[:start])
            yield label, _take_joined(parts)
        if start < end:
            yield label, batch[start:end]
        if end < len(batch):
            parts.append(batch[end:])
    for label, parts in waiting.items():
        if parts:
            yield label, _take_joined(parts)


def in_row_groups(batches: Iterable[LabelledBatch], rows: int, max_bytes: int) -> Iterator[LabelledBatch]:
    """Yield each label's rows in groups that do not depend on where the batches end.

    A group ends wherever the label's count of rows is a multiple of `rows`, and also with the row that takes it to
    `max_bytes`.
    """
    groups: dict[str, _RowGroup] = defaultdict(lambda: _RowGroup(rows, max_bytes))
    for label, batch in batches:
        for full_group in groups[label].add(batch):
            yield label, full_group
            del full_group  # Otherwise it stays in memory while the next group fills.
    for label, group in groups.items():
        if group.parts:
            yield label, _take_joined(group.parts)


class _RowGroup:
    """The rows of one label that wait for their group to fill."""

    def __init__(self, rows: int, max_bytes: int) -> None:
        self._rows = rows
        self._max_bytes = max_bytes
        self._rows_left = rows
        self._bytes_left = max_bytes
        self.parts: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield each group that these rows fill."""
        starts = arrays.offsets_from_lengths(row_sizes(batch))
        first = 0
        while first < batch.num_rows:
            end_by_bytes = int(np.searchsorted(starts, starts[first] + self._bytes_left))
            end = min(end_by_bytes, first + self._rows_left, batch.num_rows)
            self.parts.append(batch[first:end])
            self._rows_left -= end - first
            self._bytes_left -= int(starts[end] - starts[first])
            first = end
            if self._rows_left == 0 or self._bytes_left <= 0:
                self._rows_left = self._rows_left or self._rows
                self._bytes_left = self._max_bytes
                yield _take_joined(self.parts)
