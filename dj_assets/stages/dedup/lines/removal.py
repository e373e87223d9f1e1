"""Cuts the repeated lines out of the texts of one piece, and sets aside the rows that have nothing left."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import LineRemovalFacts
from dj_assets.stages.dedup.lines.row_texts import RowLines
from dj_assets.stages.dedup.lines.splitting import Unit
from dj_assets.store.records import Table
from dj_assets.store.tables import EditWriter, SubsetWriter


class _RemovalCursor:
    """Reads the sorted positions of the lines to remove alongside the rows."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._unread = np.empty(0, np.int64)
        self._lines_before = 0

    def take(self, line_count: int) -> NumpyArray:
        """Return whether each of the next lines is removed."""
        is_removed = np.zeros(line_count, bool)
        end = self._lines_before + line_count
        while True:
            taken = int(np.searchsorted(self._unread, end))
            is_removed[self._unread[:taken] - self._lines_before] = True
            self._unread = self._unread[taken:]
            batch = None if len(self._unread) else next(self._batches, None)
            if batch is None:
                break
            self._unread = arrays.to_numpy(batch["position"])
        self._lines_before = end
        return is_removed


def remove_lines(
    task: TaskContext, rows: Table, batches: Iterator[pa.RecordBatch], removals: Table, unit: Unit, reason: str
) -> None:
    """Write a piece's rows without the lines whose positions are in `removals`.

    `batches` has the rows of the table `rows`. They must not be pairs.
    """
    edit_writer = task.enter_context(EditWriter(task.output))
    kept_writer = SubsetWriter(task.output)
    cursor = _RemovalCursor(task.read(removals))
    facts = LineRemovalFacts(rows_shortened=0, bytes_removed=0)
    for batch in batches:
        row_lines = RowLines(batch, unit, has_pairs=False)
        is_removed = cursor.take(len(row_lines.lines))
        if not is_removed.any():
            edit_writer.add_edited(batch, batch)
            kept_writer.write(batch, np.ones(len(batch), bool))
            continue
        is_changed = _any_in_row(is_removed, row_lines.row_starts)
        shortened, is_emptied = row_lines.without(is_removed, is_changed)
        edit_writer.add_edited(batch, shortened)
        kept_writer.write(shortened, ~is_emptied)
        if is_emptied.any():
            task.set_aside(arrays.filter_rows(batch, is_emptied), reason)
        facts["rows_shortened"] += int(np.count_nonzero(is_changed & ~is_emptied))
        kept_bytes = int(arrays.lengths(shortened["text"])[~is_emptied].sum())
        facts["bytes_removed"] += len(arrays.value_bytes(batch["text"])) - kept_bytes
    kept = kept_writer.finish(edit_writer.finish_over(rows))
    if kept.rows:
        task.result.tables["rows"] = kept
    task.result.facts = facts


def _any_in_row(line_mask: NumpyArray, row_starts: NumpyArray) -> NumpyArray:
    """Return for each row whether the mask is true for any of its lines."""
    has_lines = np.diff(row_starts) > 0
    row_mask = np.zeros(len(has_lines), bool)
    row_mask[has_lines] = np.logical_or.reduceat(line_mask, row_starts[:-1][has_lines])
    return row_mask
