"""Adds up how often each value or word occurs, within a memory budget.

*Counts* are frames with the columns `key` and `count`. Until they are summed, a key may be in several of them.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.sorting import SORT_MEMORY_FACTOR, sort
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Table

BUFFER_BYTES = 8 << 20
"""How many bytes of small frames are gathered before they are handled together."""
SLICE_ROWS = 1 << 18
"""A large sorted chunk is written out in slices of this many rows."""


def write_counts(
    task: TaskContext, batches: Iterable[pa.RecordBatch], count_batch: Callable[[pa.RecordBatch], pl.DataFrame]
) -> None:
    """Write the counts of these batches as the task's rows, with each key once and in order."""
    write_summed_counts(task, task.compute.map(count_batch, batches))


def write_summed_counts(task: TaskContext, counts: Iterable[pl.DataFrame]) -> None:
    for chunk in sum_counts(task, counts, memory_share=0.5):
        for part in chunk.iter_slices(SLICE_ROWS):
            task.write(arrays.to_batch(part))


def read_counts(task: TaskContext, tables: Iterable[Table]) -> Iterator[pl.DataFrame]:
    """Yield the counts that are stored in these tables."""
    for table in tables:
        yield from map(arrays.to_frame, task.read(table))


def sum_counts(task: TaskContext, counts: Iterable[pl.DataFrame], memory_share: float) -> Iterator[pl.DataFrame]:
    """Return each key once and in order, with its total count, using a share of the task's memory."""
    buffer_bytes = min(BUFFER_BYTES, int(task.memory * memory_share) // (2 * SORT_MEMORY_FACTOR))
    sorted_chunks = task.sort(_sum_while_keys_repeat(counts, buffer_bytes), ["key"], memory_share)
    return map(sum_sorted, sorted_chunks)


def _sum_while_keys_repeat(counts: Iterable[pl.DataFrame], buffer_bytes: int) -> Iterator[pl.DataFrame]:
    """Sum the counts whenever they fill the buffer, so that few distinct keys take little memory.

    Once the sums fill over a third of the buffer, this no longer pays, and the rest is passed on as it is.
    """
    remaining = iter(counts)
    buffered: list[pl.DataFrame] = []
    buffered_bytes = 0.0
    for frame in remaining:
        buffered.append(frame)
        buffered_bytes += frame.estimated_size()
        if buffered_bytes > buffer_bytes:
            buffered = [sum_sorted(sort(pl.concat(buffered), ["key"]))]
            buffered_bytes = buffered[0].estimated_size()
            if buffered_bytes > buffer_bytes / 3:
                break
    yield from buffered
    yield from remaining


def sum_sorted(counts: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each key of counts that are sorted by key."""
    keys = counts["key"]
    differs_from_next = (keys[1:] != keys[:-1]).to_numpy()
    last_rows = np.flatnonzero(np.append(differs_from_next, True))
    if len(last_rows) >= len(keys):  # No key repeats, or there are none.
        return counts
    running_totals = np.cumsum(counts["count"].to_numpy())[last_rows]
    return pl.DataFrame({"key": keys.gather(last_rows), "count": np.diff(running_totals, prepend=np.uint64(0))})
