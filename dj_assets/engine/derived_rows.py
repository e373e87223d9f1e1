"""Writes rows that a step has made from others, their parents, and that inherit their other columns."""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import ranges_within
from dj_assets.columnar.sizes import frame_row_sizes, row_sizes
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Overlay, Table
from dj_assets.store.tables import RowDigest, read_table, subset_of


class DerivedRowWriter:
    """Writes one table of a result, without a second copy of the parents' media where that is possible.

    It is possible if each parent gives at most one row, in order. The rows are then written with an empty `_media`, and
    the table is those parents with what was written as an overlay.
    """

    def __init__(self, task: TaskContext, parent_table: Table, name: str = "rows") -> None:
        self._task = task
        self._parent_table = parent_table
        self._name = name
        self._batch_start = 0
        self._batch_end = 0
        self._has_row: NumpyArray | None = np.zeros(parent_table.rows, bool)
        """Whether each parent has given a row. It is None once the rows cannot be an overlay."""
        self._last_position = -1
        self._digest: RowDigest | None = None
        """Of the rows with their media. It is begun when the first of those is written without them."""

    def start_batch(self, parents: pa.RecordBatch) -> None:
        """Call this for every batch of the parents' table, in order."""
        self._batch_start = self._batch_end
        self._batch_end += parents.num_rows

    def write(self, parents: pa.RecordBatch, parent_indexes: pl.Series, columns: pl.DataFrame) -> None:
        """Write a row for each index into the current batch, with `columns` in place of the parent's, or after them."""
        inherited = parents.select([name for name in parents.schema.names if name not in columns.columns])
        order = list(dict.fromkeys([*parents.schema.names, *columns.columns]))
        indexes = parent_indexes.to_numpy()
        self._note_parents(self._batch_start + indexes.astype(np.int64))
        # Each child has a copy of what it inherits, so the children of one batch can be far larger than it is.
        sizes = row_sizes(inherited)[indexes] + frame_row_sizes(columns)
        for rows in ranges_within(sizes, self._task.compute.batch_bytes):
            new_columns = {column.name: arrays.to_array(column) for column in columns[rows]}
            children = inherited.take(arrays.from_numpy(indexes[rows]))
            self._write_batch(arrays.with_columns(children, **new_columns).select(order))

    def finish(self) -> None:
        if self._digest is not None:
            self._task.result.tables[self._name] = self._close_as_overlay()

    def _note_parents(self, positions: NumpyArray) -> None:
        if self._has_row is None or not len(positions):
            return
        if (np.diff(positions, prepend=self._last_position) > 0).all():
            self._has_row[positions] = True
            self._last_position = int(positions[-1])
            return
        if self._digest is not None:  # The rows so far have to be written again, with their media.
            for batch in read_table(self._task.output, self._close_as_overlay()):
                self._task.write(batch, self._name)
        self._has_row = None
        self._digest = None

    def _write_batch(self, rows: pa.RecordBatch) -> None:
        leaves_out_media = self._has_row is not None and arrays.has_content(rows, "_media")
        if leaves_out_media and self._digest is None:
            self._digest = self._task.digest_so_far(self._name)
        if self._digest is not None:
            self._digest.update(rows)
        if leaves_out_media:
            rows = arrays.with_columns(rows, _media=arrays.from_bytes([b""] * rows.num_rows))
        self._task.write(rows, self._name)

    def _close_as_overlay(self) -> Table:
        self._task.close_table(self._name)
        written = self._task.result.tables.pop(self._name).stream
        assert written is not None and self._has_row is not None and self._digest is not None
        subset = subset_of(self._task.output, self._parent_table, self._has_row, self._digest)
        return subset._replace(overlays=(*subset.overlays, Overlay(written, subset.skip)))
