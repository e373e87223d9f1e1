"""Follows a row through the steps of a dataset, and collects what each did to it.

docs/reference/commands.md lists the fields of a trace's JSON.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.inspect.explain.locate import RowLocation, locate_rows
from dj_assets.tracing.event import KEPT, Event, basic_event, format_value, set_aside_event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import StoredRow
from dj_assets.tracing.step import ExplainingStep

ROWS_FOLLOWED = 20
"""About this many rows of one line, or of those made from one row, get a trace."""
TABLE_COLUMNS = ("label", "dense", "sparse", "buckets")


class StepEvent(NamedTuple):
    step: PieceStep
    event: Event


@dataclass(frozen=True)
class Trace:
    """One row's way through one dataset, as far as the first step that did not keep it."""

    dataset: str
    key: str | None
    """The row's name, or None for a line that could not be read."""
    file: str
    line: int
    events: list[StepEvent]
    children: list["Trace"] = field(default_factory=list)
    """If the last step made other rows from it, the traces of the first few, each from that step on."""

    @property
    def reaches_dataset(self) -> bool:
        """False if the row, and all rows made from it, stopped in a dataset that this one is made from."""
        return self.events[-1].step.name == self.dataset or any(child.reaches_dataset for child in self.children)

    def as_json(self) -> dict[str, Any]:
        stages = []
        for step, event in self.events:
            stages.append({"dataset": step.name, "stage": step.stage, "outcome": event.outcome, **event.fields})
        trace = {"dataset": self.dataset, "key": self.key, "file": self.file, "line": self.line, "stages": stages}
        return trace | {"children": [child.as_json() for child in self.children]} if self.children else trace


def trace_rows(plan: Plan, route: Sequence[PieceStep], query: str) -> Iterator[Trace]:
    """Yield the trace of the row with this key or id, or of the first few rows at this `FILE:LINE`.

    `route` has all the steps that the dataset's rows pass through, and their stored results must be up to date.
    """
    for location in islice(locate_rows(plan, route, query), ROWS_FOLLOWED):
        file = next(span.file.label for span in location.piece.spans if span.file.id == location.file_id)
        trace = Trace(route[-1].name, [None, *location.keys.values()][-1], file, location.line, events=[])
        if location.unreadable:
            trace.events.append(StepEvent(route[0], _unreadable_line_event(location.unreadable)))
        else:
            _follow(plan, trace, route, location, previous=None)
        yield trace


def _unreadable_line_event(reject: StoredRow) -> Event:
    event = set_aside_event(reject)
    if raw_line := reject.get("_raw"):
        event.add_value("raw", raw_line)
    return event


def _follow(
    plan: Plan, trace: Trace, steps: Sequence[PieceStep], location: RowLocation, previous: StoredRow | None
) -> None:
    """Add the row's events at these steps to its trace. `previous` is what the first of them reads."""
    key = location.keys[steps[0]]
    for index, step in enumerate(steps):
        key = location.keys.get(step, key)
        row = TracedRow(step, plan.context(step), plan.require_all(step), location.piece, key, previous)
        event = step.explain_row(row) if isinstance(step, ExplainingStep) else basic_event(row)
        trace.events.append(StepEvent(step, event))
        if event.outcome != KEPT:
            if step.makes_new_rows and step not in location.keys:
                _follow_children(plan, trace, steps[index:], location, row)
            return
        if row.kept:  # A step that writes shards has no table of rows.
            _add_content(event, row.kept, previous)
            _add_table_values(event, row.kept, previous)
            previous = row.kept


def _follow_children(
    plan: Plan, trace: Trace, steps: Sequence[PieceStep], location: RowLocation, parent: TracedRow
) -> None:
    for key in parent.derived_keys("rows"):
        if _count_descendants(trace) >= ROWS_FOLLOWED:
            break
        child = Trace(trace.dataset, key, trace.file, trace.line, events=[])
        _follow(plan, child, steps, location._replace(keys={parent.step: key}), parent.previous)
        trace.children.append(child)


def _count_descendants(trace: Trace) -> int:
    return sum(1 + _count_descendants(child) for child in trace.children)


def _add_content(event: Event, row: StoredRow, previous: StoredRow | None) -> None:
    """Add the row's text if the step made or changed it, and its number of tokens if it has any."""
    if "text" in row.frame.columns and (previous is None or previous.get("text") != row.get("text")):
        event.add_value("text", row.get("text"))
    if "tokens" in row.frame.columns:
        event.add_value("tokens", len(row.get("tokens")))


def _add_table_values(event: Event, row: StoredRow, previous: StoredRow | None) -> None:
    """Add those of a table row's label, numbers and categories that the step made or changed."""
    if not isinstance(row.get("label"), float):  # Every table has this number, which is NaN if there is no label.
        return
    for column in TABLE_COLUMNS:
        if column not in row.frame.columns:
            continue
        value = _plain_value(row, column)
        if previous is None or column not in previous.frame.columns or value != _plain_value(previous, column):
            items = value if isinstance(value, list) else [value]
            event.fields[column] = value
            event.details.append(f"{column}: {' '.join(map(_format_item, items))}")


def _plain_value(row: StoredRow, column: str) -> Any:
    """Return a column's value as `show` gives it in JSON, where a missing number is null."""
    return json.loads(row.frame.select(column).write_ndjson())[column]


def _format_item(item: object) -> str:
    if item is None:
        return "-"
    if isinstance(item, float):
        return f"{item:.6g}"
    return str(item) if isinstance(item, int) else format_value(item)
