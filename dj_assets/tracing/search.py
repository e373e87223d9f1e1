"""Finds single rows in a stored table, which is read a batch at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from dj_assets.columnar.arrays import to_frame
from dj_assets.store.records import Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder


class StoredRow(NamedTuple):
    position: int
    """Its position in its table, from zero."""
    frame: pl.DataFrame
    """A frame that has only this row."""

    def get(self, column: str) -> Any:
        """Return the row's value in a column, or None if the table has no such column."""
        return self.frame[column][0] if column in self.frame.columns else None


def find_rows(folder: Folder, table: Table, condition: pl.Expr) -> Iterator[StoredRow]:
    """Yield each row of the table that meets the condition, in order."""
    start = 0
    for batch in read_table(folder, table):
        frame = to_frame(batch)
        for offset in frame.select(condition.arg_true()).to_series():
            yield StoredRow(start + offset, frame[offset])
        start += frame.height


def find_by_key(folder: Folder, table: Table, key: str) -> StoredRow | None:
    return next(find_rows(folder, table, pl.col("_key") == key), None)


def row_at(folder: Folder, table: Table, position: int) -> StoredRow:
    offset = position
    for batch in read_table(folder, table):
        if offset < len(batch):
            return StoredRow(position, to_frame(batch[offset : offset + 1]))
        offset -= len(batch)
    raise IndexError(position)
