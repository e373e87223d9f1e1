"""Reads the line of its source file that each document came from.

The origin step is the first step of a dataset. For each piece (a part of the source), it stores the rows and a table
`origins` with their lines. Lines count from the start of the span, which is the file or the byte range that was read.
In every function, `folder` is the output folder that holds those tables.
"""

from collections.abc import Collection

import polars as pl

from dj_assets.columnar.arrays import copy_batch
from dj_assets.engine.origins import OriginFacts
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder


def lines_by_key(folder: Folder, origin_result: Result) -> pl.DataFrame:
    """Return the `_key` and `_line` of each document in one piece. Lines count from the start of the span."""
    key_table, key_column = _document_keys(origin_result)
    keys = _read_column(folder, key_table, key_column, pl.String)
    lines = _read_column(folder, origin_result.table("origins"), "_line", pl.Int64)
    return pl.DataFrame({"_key": keys, "_line": lines}).unique("_key", keep="first")


def find_lines(folder: Folder, origin_result: Result, keys: Collection[str]) -> dict[str, int]:
    """Like `lines_by_key`, but for a few documents. It reads the piece only as far as the last of them."""
    if not keys:
        return {}
    row_numbers = _find_row_numbers(folder, origin_result, keys)
    lines = {}
    batch_start = 0
    for batch in read_table(folder, origin_result.table("origins"), "_line"):
        for key, row_number in row_numbers.items():
            if batch_start <= row_number < batch_start + len(batch):
                lines[key] = batch["_line"][row_number - batch_start].as_py()
        if len(lines) == len(row_numbers):
            break
        batch_start += len(batch)
    return lines


def _find_row_numbers(folder: Folder, origin_result: Result, keys: Collection[str]) -> dict[str, int]:
    """Return the position of each document's first row in the origin step's result, by the document's key."""
    key_table, key_column = _document_keys(origin_result)
    row_numbers: dict[str, int] = {}
    batch_start = 0
    for batch in read_table(folder, key_table, key_column):
        batch_keys = pl.Series(batch[key_column])
        for index in batch_keys.is_in(list(keys)).arg_true():
            row_numbers.setdefault(batch_keys[index], batch_start + index)
        if len(row_numbers) == len(keys):
            break
        batch_start += len(batch)
    return row_numbers


def _document_keys(origin_result: Result) -> tuple[Table, str]:
    """Return the table and the column that have the document's key for each row of the table `origins`."""
    if origin_result.facts_as(OriginFacts).get("pooled"):
        return origin_result.table("origins"), "_document"
    return origin_result.table("rows"), "_key"


def _read_column(folder: Folder, table: Table, name: str, dtype: type[pl.DataType]) -> pl.Series:
    # A column that is not copied would keep the memory of its whole batch alive.
    parts = [pl.Series(name, copy_batch(batch)[name]) for batch in read_table(folder, table, name)]
    return pl.concat([pl.Series(name, dtype=dtype), *parts])
