"""Describes the columns that a file's rows turned out to have, to catch files that cannot share a dataset.

A recipe does not say which arrays a Parquet file holds, or of which type, so a `RowSchema` cannot tell this.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dj_assets.rows.schema import INTERNAL_COLUMNS, PAIR_COLUMNS, RowSchema
from dj_resources.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

IGNORED_COLUMNS = PAIR_COLUMNS | INTERNAL_COLUMNS | {"_key", "_file", "_draw", "_document", "_model", "_prompt"}
"""Documents, chats and generated pairs differ only in these columns, and can share a dataset."""


def without_kept_columns(batch: pa.RecordBatch, schema: RowSchema) -> pa.RecordBatch:
    """Return the rows as they are published. What a table has for `source.keep_fields` only serves its steps."""
    if schema.is_table and "_fields" in batch.schema.names:
        return batch.drop_columns(["_fields"])
    return batch


def describe_layout(schema: pa.Schema) -> tuple[str, ...]:
    """Return the columns in words, sorted, such as `("other fields", "tokens (int32[])")`."""
    return tuple(sorted(_describe_column(field) for field in schema if field.name not in IGNORED_COLUMNS))


def _describe_column(field: pa.Field) -> str:
    if field.name == "_fields":
        return "other fields"
    is_array = hasattr(field.type, "value_type")
    if not is_array:
        return str(field.name)
    fixed_length = getattr(field.type, "list_size", "")
    return f"{field.name} ({field.type.value_type}[{fixed_length}])"


def mixed_rows_error(columns_by_place: Mapping[str, Sequence[str]]) -> UserError:
    """Return the error for parts of a source whose columns differ. It takes each part's `describe_layout`, by name."""
    differences = "; ".join(f"{place} has {', '.join(columns)}" for place, columns in columns_by_place.items())
    return UserError(f"{differences}. The files of one dataset need the same kind of rows.")
