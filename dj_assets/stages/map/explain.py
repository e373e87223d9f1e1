"""Tells `dj-assets explain` what a map made of a row: the same row with other fields, several rows, or none."""

import json
from typing import Any

from dj_assets.tracing.event import KEPT, REPLACED, Event, basic_event, format_value
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import StoredRow


def explain_map(row: TracedRow) -> Event:
    event = basic_event(row)
    if event.outcome == REPLACED:
        count = len(event.fields["rows"])
        event.headline = "became 1 row" if count == 1 else f"became {count:,} rows"
    if row.kept is None:
        return event

    parent_key = row.input.get("_key")
    if row.key != parent_key:
        event = Event(KEPT, f"made from {parent_key}", {"parent": parent_key})
    before = _fields_of(row.input)
    after = _fields_of(row.kept)
    changed = {name: value for name, value in after.items() if name not in before or before[name] != value}
    removed = [name for name in before if name not in after]
    event.fields |= {"set": changed, "removed": removed}
    event.details += [f"{name}: {format_value(value)}" for name, value in changed.items()]
    event.details += [f"{name}: removed" for name in removed]
    return event


def _fields_of(row: StoredRow) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(row.get("_fields"), parse_constant=lambda _: None)
    return fields
