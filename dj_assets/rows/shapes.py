"""What kind of rows a batch has, so that files which cannot share a dataset are named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dj_resources.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa


NOT_A_PART = {"_key", "_file", "_draw", "_chat", "_media"} | {
    *("_document", "query", "response", "_model", "_prompt", "_passage")
}
"""Documents, chats and generated pairs differ in these alone, and make samples of one kind."""


def shape_of(schema: pa.Schema) -> tuple[str, ...]:
    def spell(field: pa.Field) -> str:
        if field.name == "_fields":
            return "other fields"
        if not hasattr(field.type, "value_type"):
            return str(field.name)
        return f"{field.name} ({field.type.value_type}[{getattr(field.type, 'list_size', '')}])"

    return tuple(sorted(spell(field) for field in schema if field.name not in NOT_A_PART))


def mixed_rows_error(shapes: Mapping[str, Sequence[str]]) -> UserError:
    found = "; ".join(f"{place} has {', '.join(shape)}" for place, shape in shapes.items())
    return UserError(f"{found}. The files of one dataset need the same kind of rows.")
