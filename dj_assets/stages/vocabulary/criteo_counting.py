"""Counts the categories of one piece of Criteo's click logs, by sorting the codes of each column.

A *piece* is a part that the source is cut into. `categories.py` says what a value's key and code are. A *chunk* is as
many rows as are sorted at once, as a list of matrices of codes that each have a row for every column.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import CriteoCodec
from dj_assets.stages.vocabulary.counting import write_summed_counts
from dj_assets.stages.vocabulary.criteo_kernels import count_runs

MAX_CHUNK_BYTES = 64 << 20
CHUNK_MEMORY_SHARE = 0.125
COUNT_BYTES = 16
"""What a key takes with its count."""

Chunk = list[NumpyArray]


def write_criteo_counts(task: TaskContext, codec: CriteoCodec, batches: Iterable[pa.RecordBatch]) -> None:
    """Write the counts of these batches as the task's rows, with each key once and in order."""
    matrices = task.compute.map(lambda batch: codec.codes(batch).T.copy(), batches)
    max_bytes = min(int(task.memory * CHUNK_MEMORY_SHARE), MAX_CHUNK_BYTES)
    first_chunk = _take_chunk(matrices, max_bytes)
    if sum(matrix.nbytes for matrix in first_chunk) < max_bytes:  # It has all the rows, so there is nothing to add up.
        for counts in _count_chunk(task, first_chunk):
            task.write(counts)
        return
    chunks = chain([first_chunk], iter(lambda: _take_chunk(matrices, max_bytes), []))
    write_summed_counts(task, (arrays.to_frame(counts) for chunk in chunks for counts in _count_chunk(task, chunk)))


def _take_chunk(matrices: Iterator[NumpyArray], max_bytes: int) -> Chunk:
    """Take matrices until they have `max_bytes` together, or there are no more."""
    chunk = []
    size = 0
    for matrix in matrices:
        chunk.append(matrix)
        size += matrix.nbytes
        if size >= max_bytes:
            break
    return chunk


def _count_chunk(task: TaskContext, chunk: Chunk) -> Iterator[pa.RecordBatch]:
    """Yield each distinct `key` of a chunk in order, with its `count`, and then empty the chunk."""
    if not chunk:
        return
    rows = sum(matrix.shape[1] for matrix in chunk)
    columns_at_once = max(task.compute.batch_bytes // (rows * COUNT_BYTES), 1)

    def count_columns(first: int) -> pa.RecordBatch:
        codes = np.concatenate([matrix[first : first + columns_at_once] for matrix in chunk], axis=1)
        codes.sort()
        keys = np.empty(codes.size, np.uint64)
        counts = np.empty(codes.size, np.uint64)
        found = count_runs(codes.ravel(), first, rows, keys, counts)
        keys.resize(found, refcheck=False)  # This frees the rest, which a slice would hold on to.
        counts.resize(found, refcheck=False)
        return pa.record_batch({"key": arrays.from_numpy(keys), "count": arrays.from_numpy(counts)})

    yield from task.compute.map(count_columns, range(0, len(chunk[0]), columns_at_once))
    chunk.clear()
