"""Shuffles or sorts the rows of a piece. Their media wait in a file, since sorting would copy them many times."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import cut_frame, ranges_within
from dj_assets.engine.task import TaskContext

NUMBERS_PER_PLACE = 2
"""A place in the file is a start and a size."""


def shuffle(
    task: TaskContext, batches: Iterable[pa.RecordBatch], seed: int, within: Sequence[str] = ()
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in the order of the columns `within`, and then of a seeded hash of their keys."""
    key_hash = polars_hash.col("_key").nchash.xxh3_64(seed=seed)
    return sort_rows(task, batches, [*within, "_order", "_key"], _order=key_hash)


def sort_by_group(
    task: TaskContext, batches: Iterable[pa.RecordBatch], column: str = "_group"
) -> Iterator[pa.RecordBatch]:
    """Bring the rows with each value of a column together, and keep their order."""
    ordered = sort_rows(task, with_positions(batches), [column, "_position"])
    return (batch.drop_columns(["_position"]) for batch in ordered)


def with_positions(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Number the rows from 0, in the column `_position`."""
    start = 0
    for batch in batches:
        yield arrays.with_columns(batch, _position=arrays.from_numpy(np.arange(start, start + batch.num_rows)))
        start += batch.num_rows


def sort_rows(
    task: TaskContext, batches: Iterable[pa.RecordBatch], by: Sequence[str], **temporary_columns: pl.Expr
) -> Iterator[pa.RecordBatch]:
    """Yield the rows sorted by these columns, which may be among those that are added just for the sort."""
    media_file = _MediaFile(task)
    frames = (arrays.to_frame(batch).with_columns(**temporary_columns) for batch in map(media_file.store, batches))
    for chunk in task.sort(frames, by):
        for frame in cut_frame(chunk.drop(list(temporary_columns)), task.compute.batch_bytes):
            yield from media_file.restore(arrays.to_batch(frame))


class _MediaFile:
    """Exchanges each value of `_media` for its place in a temporary file, and back."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._file: BinaryIO | None = None

    def store(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not arrays.has_content(batch, "_media"):
            return batch
        if self._file is None:
            self._file = self._task.enter_context(self._task.draft().open("w+b"))
        sizes = arrays.lengths(batch["_media"])
        starts = self._file.tell() + arrays.offsets_from_lengths(sizes)[:-1]
        self._file.write(arrays.value_bytes(batch["_media"]).data)
        return arrays.with_columns(batch, _media=arrays.row_bytes(np.column_stack([starts, sizes]).astype(np.int64)))

    def restore(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the rows with their media, in batches of the usual size. Nothing may be stored after this."""
        if not arrays.has_content(batch, "_media"):
            yield batch
            return
        has_place = arrays.lengths(batch["_media"]) > 0
        places = np.zeros((batch.num_rows, NUMBERS_PER_PLACE), np.int64)
        places[has_place] = arrays.value_bytes(batch["_media"]).view(np.int64).reshape(-1, NUMBERS_PER_PLACE)
        for rows in ranges_within(places[:, 1], self._task.compute.batch_bytes):
            media = arrays.from_bytes([self._read(start, size) for start, size in places[rows].tolist()])
            yield arrays.with_columns(batch[rows], _media=media)

    def _read(self, start: int, size: int) -> bytes:
        assert self._file is not None
        self._file.seek(start)
        return self._file.read(size)
