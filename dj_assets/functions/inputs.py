"""Shows stored rows to a user's function: as dictionaries, or as Polars frames of a fixed number of rows."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_row_groups
from dj_assets.fields.columns import FieldSchema, decode_fields, infer_schema, merge_schemas
from dj_assets.rows.serialize import rename_clashing_fields, with_chat_in_fields
from dj_assets.settings import RecipeError

if TYPE_CHECKING:  # Worker processes import this module, and have no use for recipes.
    from dj_assets.functions.config import ColumnType

Row = dict[str, Any]

POLARS_TYPES = {"str": pl.String, "int": pl.Int64, "float": pl.Float64, "bool": pl.Boolean}
MAX_BATCH_BYTES = 8 << 20
"""A function's batch ends at this size, however few rows it has. It is fixed, so that no result follows a setting."""


def content_columns(names: Collection[str]) -> list[str]:
    """Return those of a row's columns that a function sees beside the fields."""
    return [name for name in ("text", "query", "response") if name in names]


def _field_objects(batch: pa.RecordBatch) -> pl.Series:
    """Return each row's fields as JSON, with those of a chat. One that has a column's name is `source.<name>`."""
    json_columns = [name for name in ("_fields", "_chat") if name in batch.schema.names]
    objects = with_chat_in_fields(arrays.to_frame(batch.select(json_columns)))["_fields"]
    return rename_clashing_fields(objects, ["_key", *content_columns(batch.schema.names)])


def visible_rows(batch: pa.RecordBatch) -> pl.DataFrame:
    """Return what a function may see of a batch: `_key`, the content, and in `_fields` all the fields as JSON."""
    contents = arrays.to_frame(batch.select(["_key", *content_columns(batch.schema.names)]))
    return contents.with_columns(_fields=_field_objects(batch))


def as_dictionaries(rows: pl.DataFrame) -> Iterator[Row]:
    """Yield a new dictionary for each of the `visible_rows`, with its `text` and its fields."""
    contents = rows[content_columns(rows.columns)].iter_rows(named=True)
    for content, fields in zip(contents, rows["_fields"], strict=True):
        yield content | json.loads(fields)


def schema_of(batches: Iterable[pa.RecordBatch]) -> FieldSchema:
    """Return the types of the fields of all these rows, so that every batch of them has the same columns."""
    return merge_schemas(infer_schema(_field_objects(batch)) for batch in batches)


def as_frame(rows: pl.DataFrame, schema: FieldSchema, types: Mapping[str, "ColumnType"]) -> pl.DataFrame:
    """Return the `visible_rows` with `_key`, `text`, and a column for each field and for each name in `types`."""
    contents = rows[["_key", *content_columns(rows.columns)]]
    frame = contents.hstack(decode_fields(rows["_fields"], schema).get_columns())
    for name, type_name in types.items():
        column = frame[name] if name in frame.columns else pl.Series(name).clear(frame.height)
        try:
            frame = frame.with_columns(column.cast(POLARS_TYPES[type_name]))
        except pl.exceptions.PolarsError as error:
            raise RecipeError(f"the field cannot be read as {type_name}: {error}", "types", name) from None
    return frame


def in_fixed_batches(batches: Iterable[pa.RecordBatch], row_count: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches that do not depend on how they were stored, as a function's result may on its batch."""
    for _, batch in in_row_groups((("", batch) for batch in batches), row_count, MAX_BATCH_BYTES):
        yield batch
