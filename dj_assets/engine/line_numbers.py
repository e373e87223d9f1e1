"""Reads the line numbers that an origin step stored beside its rows."""

import polars as pl

from dj_assets.columnar.arrays import copied
from dj_assets.engine.origins import OriginFacts
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder


def lines_by_key(folder: Folder, origin_result: Result) -> pl.DataFrame:
    """Return the `_key` and `_line` of each document in one piece. Lines count from the start of the span."""
    origins = origin_result.table("origins")
    if origin_result.facts_as(OriginFacts).get("pooled"):
        keys = _read_column(folder, origins, "_document", pl.String)
    else:
        keys = _read_column(folder, origin_result.table("rows"), "_key", pl.String)
    lines = _read_column(folder, origins, "_line", pl.Int64)
    return pl.DataFrame({"_key": keys, "_line": lines}).unique("_key", keep="first")


def _read_column(folder: Folder, table: Table, name: str, dtype: type[pl.DataType]) -> pl.Series:
    # A column that is not copied would keep the memory of its whole batch alive.
    parts = [pl.Series(name, copied(batch)[name]) for batch in read_table(folder, table, name)]
    return pl.concat([pl.Series(name, dtype=dtype), *parts])
