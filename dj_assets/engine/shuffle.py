"""Hands rows from the partitions of one step to those of the next, through a table for each pair of partitions.

Each partition of the first step sends each of its rows to a numbered *range*, usually by a hash, and stores a table for
each range. Partition n of the next step reads range n of them all.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import join_small
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.range_tables import range_table
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Result

BUFFER_MEMORY_SHARE = 0.125
"""The share of a task's memory in which rows wait for their table. The rest of them wait on disk."""


def hash_ranges(hashes: NumpyArray, range_count: int) -> NumpyArray:
    """Return the range of each 64-bit hash. The ranges are equally wide, and in the order of the hashes."""
    ranges = hashes.view(np.uint64) >> 32
    ranges *= range_count
    ranges >>= 32
    return ranges


def split_by_range(frame: pl.DataFrame, ranges: NumpyArray) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each range that has rows, with its rows in their order. `ranges` has the range of each row."""
    if frame.is_empty():
        return
    # NumPy has a radix sort for numbers of one or two bytes.
    narrow_ranges = ranges.astype(np.min_scalar_type(int(ranges.max())))
    ordered = frame[np.argsort(narrow_ranges, kind="stable")]
    starts = arrays.offsets_from_lengths(np.bincount(narrow_ranges))
    for number, (start, end) in enumerate(pairwise(starts.tolist())):
        if end > start:
            yield number, ordered.slice(start, end - start)


def write_ranges(task: TaskContext, frames: Iterable[tuple[pl.DataFrame, NumpyArray]], name: str = "rows") -> None:
    """Write a table for each range, given frames that each come with the range of every row.

    A range's rows keep their order. Only one table is open at a time, however many ranges there are. Each frame is
    copied once, and cut into as many parts as there are ranges, so frames are best of about `compute.batch_bytes`.
    """
    with SpillBuffer(task.output.scratch(), int(task.memory * BUFFER_MEMORY_SHARE)) as waiting:
        for frame, ranges in frames:
            for number, part in split_by_range(frame, ranges):
                waiting.put(number, part)
        for number in waiting.buckets():
            table = range_table(number, name)
            for batch in join_small(map(arrays.to_batch, waiting.take(number)), task.compute.batch_bytes):
                task.compute.stop_if_cancelled()
                task.write(batch, table)
            task.close_table(table)


def read_range(
    task: TaskContext, senders: Iterable[Result], number: int, name: str = "rows"
) -> Iterator[pa.RecordBatch]:
    """Yield the rows that `write_ranges` stored for one range in each of these results."""
    for result in senders:
        yield from task.read(result.table(range_table(number, name)))
