"""Tells `dj-assets explain` which values a row was given."""

import json
from collections.abc import Sequence
from typing import Any

from dj_assets.tracing.event import KEPT, Event, format_value
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import row_at


def explain_annotation(row: TracedRow, fields: Sequence[str]) -> Event:
    values = {}
    for field in fields:
        stored = row_at(row.step_context.output, row.result.table(f"values/{field}"), row.input.position)
        values[field] = json.loads(stored.get("value"))
    details = [f"{field}: {_describe(value)}" for field, value in values.items()]
    return Event(KEPT, "scored", {"values": values}, details)


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {format_value(member)}" for name, member in value.items())
    return format_value(value)
