"""Puts an overlay, the columns and fields that a step added to stored rows, together with those rows."""

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays


def apply_overlay(batch: pa.RecordBatch, additions: pa.RecordBatch) -> pa.RecordBatch:
    """Return the rows with the columns of `additions`.

    The column `_fields`, which has a JSON object for each row, is extended and not replaced. Its value in `additions`
    is the members to append, such as `"score":3`. Where a member had to be replaced, it is the whole new object.
    """
    columns = dict(zip(additions.schema.names, additions.columns, strict=True))
    if not columns:
        return batch
    if "_fields" in columns:
        objects = append_members(pl.Series(batch["_fields"]), pl.Series(columns["_fields"]))
        columns["_fields"] = arrays.to_array(objects)
    return arrays.with_columns(batch, **columns)


def append_members(objects: pl.Series, members: pl.Series) -> pl.Series:
    """Return each JSON object with some members at its end. A whole object in `members` takes the first's place."""
    old = pl.col("old")
    new = pl.col("new")
    separator = pl.when(old != "{}").then(pl.lit(",")).otherwise(pl.lit(""))
    extended = pl.concat_str(old.str.strip_suffix("}"), separator, new, pl.lit("}"))
    frame = pl.DataFrame({"old": objects, "new": members})
    return frame.select(_fields=pl.when(new.str.starts_with("{")).then(new).otherwise(extended)).to_series()
