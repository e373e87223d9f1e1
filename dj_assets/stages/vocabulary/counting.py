"""Adds up counts by key, within a memory budget. Counts are frames of `key` and `count`."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.sorting import COPIES, sort
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Result

COMBINE_BYTES = 8 << 20
SLICE_ROWS = 1 << 18


def write_counts(
    task: TaskContext, batches: Iterable[pa.RecordBatch], count: Callable[[pa.RecordBatch], pl.DataFrame]
) -> None:
    for chunk in totals(task, task.compute.map(count, batches), share=0.5):
        for part in chunk.iter_slices(SLICE_ROWS):
            task.write(arrays.to_batch(part))


def read_counts(task: TaskContext, summaries: Iterable[Result]) -> Iterator[pl.DataFrame]:
    """Each frame is in order of key."""
    return (arrays.to_frame(batch) for summary in summaries for batch in task.read(summary.table()))


def totals(task: TaskContext, counts: Iterable[pl.DataFrame], share: float) -> Iterator[pl.DataFrame]:
    """Each key once, in order, within a share of the job's memory."""
    limit = min(COMBINE_BYTES, int(task.memory * share) // (2 * COPIES))
    return map(_sum_sorted, task.sort(combined(counts, limit), ["key"], share))


def combined(counts: Iterable[pl.DataFrame], limit: int = COMBINE_BYTES) -> Iterator[pl.DataFrame]:
    """Sums as it goes while keys repeat, so that a small vocabulary takes little memory however much is counted."""
    held: list[pl.DataFrame] = []
    size, counts = 0.0, iter(counts)
    for frame in counts:
        held.append(frame)
        size += frame.estimated_size()
        if size > limit:
            held = [_sum_sorted(sort(pl.concat(held), ["key"]))]
            if (size := held[0].estimated_size()) > limit / 3:
                break
    yield from held
    yield from counts


def _sum_sorted(chunk: pl.DataFrame) -> pl.DataFrame:
    keys = chunk["key"]
    ends = np.flatnonzero(np.append((keys[1:] != keys[:-1]).to_numpy(), True))
    if len(ends) == len(keys):
        return chunk
    running = np.cumsum(chunk["count"].to_numpy())[ends]
    return pl.DataFrame({"key": keys.gather(ends), "count": np.diff(running, prepend=np.uint64(0))})
