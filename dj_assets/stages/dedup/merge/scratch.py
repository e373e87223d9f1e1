"""Lets the merge work on arrays with an item for each document, however many documents there are."""

import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext

ARRAY_MEMORY_SHARE = 1 / 16
"""An array that would take more of the task's memory than this is in a mapped file."""
WORKING_BYTES_PER_ROW = 160
"""The most that a row takes while a chunk of rows is sorted or matched, with all its copies."""
MIN_CHUNK_ROWS = 1 << 14
MAX_SCAN_ROWS = 1 << 18
"""Work that goes through an array in order gains nothing from larger chunks."""


def allocate(task: TaskContext, count: int, dtype: DTypeLike = np.int64) -> NumpyArray:
    """Return an array of zeros."""
    if count * np.dtype(dtype).itemsize <= task.memory * ARRAY_MEMORY_SHARE:
        return np.zeros(count, dtype)
    with tempfile.TemporaryFile(dir=task.output.scratch()) as file:  # The mapping keeps the file's space.
        return np.asarray(np.memmap(file, dtype, "w+", shape=count))


def chunk_rows(task: TaskContext) -> int:
    """Return how many rows may be sorted at once."""
    return max(task.memory // WORKING_BYTES_PER_ROW, MIN_CHUNK_ROWS)


def chunks(task: TaskContext, count: int) -> Iterator[slice]:
    """Yield the ranges in which to go through an array of this length."""
    size = min(chunk_rows(task), MAX_SCAN_ROWS)
    for start in range(0, count, size):
        task.compute.stop_if_cancelled()
        yield slice(start, min(start + size, count))
