"""Puts an overlay, the columns, fields and edits that a step added to stored rows, together with those rows."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.store.edits import Edits, apply_edits, find_edits

EDITS_SUFFIX = "/edits"
INSERTED_SUFFIX = "/inserted"


def overlay_of_edits(batch: pa.RecordBatch, edited: pa.RecordBatch) -> pa.RecordBatch:
    """Return the additions that turn some rows into `edited`, in which only strings and binary values differ."""
    columns = {}
    for field in batch.schema:
        if field.name != "_key" and field.type in (pa.large_string(), pa.large_binary()):
            edits = find_edits(batch[field.name], edited[field.name])
            columns[field.name + EDITS_SUFFIX] = edits.counts
            columns[field.name + INSERTED_SUFFIX] = edits.inserted
    return pa.record_batch(columns)


def overlay_columns_for(columns: Sequence[str]) -> list[str]:
    """Return the names of all the columns that an overlay may have for these columns of the rows."""
    return [name + suffix for name in columns for suffix in ("", EDITS_SUFFIX, INSERTED_SUFFIX)]


def apply_overlay(batch: pa.RecordBatch, additions: pa.RecordBatch) -> pa.RecordBatch:
    """Return the rows with the columns of `additions`.

    The column `_fields`, which has a JSON object for each row, is extended and not replaced. Its value in `additions`
    is the members to append, such as `"score":3`. Where a member had to be replaced, it is the whole new object.

    The column `_media` is replaced only where it is not empty in `additions`.

    The two columns `<name>/edits` and `<name>/inserted` change the column `<name>`, as `edits.py` describes.
    """
    columns = dict(zip(additions.schema.names, additions.columns, strict=True))
    if not columns:
        return batch
    if "_fields" in columns:
        objects = append_members(pl.Series(batch["_fields"]), pl.Series(columns["_fields"]))
        columns["_fields"] = arrays.to_array(objects)
    if "_media" in columns:
        columns["_media"] = _unless_empty(columns["_media"], batch["_media"])
    for name in batch.schema.names:
        if name + EDITS_SUFFIX in columns:
            edits = Edits(columns.pop(name + EDITS_SUFFIX), columns.pop(name + INSERTED_SUFFIX))
            columns[name] = apply_edits(batch[name], edits)
    return arrays.with_columns(batch, **columns)


def _unless_empty(values: pa.Array, fallbacks: pa.Array) -> pa.Array:
    if not arrays.lengths(values).any():
        return fallbacks
    pairs = zip(arrays.value_views(values), arrays.value_views(fallbacks), strict=True)
    return arrays.from_bytes([bytes(value or fallback) for value, fallback in pairs])


def append_members(objects: pl.Series, members: pl.Series) -> pl.Series:
    """Return each JSON object with some members at its end. A whole object in `members` takes the first's place."""
    old = pl.col("old")
    new = pl.col("new")
    separator = pl.when(old != "{}").then(pl.lit(",")).otherwise(pl.lit(""))
    extended = pl.concat_str(old.str.strip_suffix("}"), separator, new, pl.lit("}"))
    frame = pl.DataFrame({"old": objects, "new": members})
    return frame.select(_fields=pl.when(new.str.starts_with("{")).then(new).otherwise(extended)).to_series()
