"""Follows a row through the steps of a dataset, and collects what each did to it.

docs/reference/commands.md lists the fields of a trace's JSON.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.inspect.explain.locate import RowLocation, locate_row
from dj_assets.tracing.event import KEPT, Event, basic_event, set_aside_event
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import StoredRow
from dj_assets.tracing.step import ExplainingStep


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

    @property
    def reaches_dataset(self) -> bool:
        """False if the row stopped in a dataset that this one is made from."""
        return self.events[-1].step.name == self.dataset

    def as_json(self) -> dict[str, Any]:
        stages = []
        for step, event in self.events:
            stages.append({"dataset": step.name, "stage": step.stage, "outcome": event.outcome, **event.fields})
        return {"dataset": self.dataset, "key": self.key, "file": self.file, "line": self.line, "stages": stages}


def trace_row(plan: Plan, route: Sequence[PieceStep], query: str) -> Trace | None:
    """Return the trace of the row with this key, id or `FILE:LINE`, or None if there is no such row.

    `route` has all the steps that the dataset's rows pass through, and their stored results must be up to date.
    """
    location = locate_row(plan, route, query)
    if location is None:
        return None
    if location.unreadable:
        key = None
        events = [StepEvent(route[0], _unreadable_line_event(location.unreadable))]
    else:
        key = location.keys[-1]
        events = list(_follow(plan, route, location))
    file = next(span.file.label for span in location.piece.spans if span.file.id == location.file_id)
    return Trace(route[-1].name, key, file, location.line, events)


def _unreadable_line_event(reject: StoredRow) -> Event:
    event = set_aside_event(reject)
    if raw_line := reject.get("_raw"):
        event.add_value("raw", raw_line)
    return event


def _follow(plan: Plan, route: Sequence[PieceStep], location: RowLocation) -> Iterator[StepEvent]:
    key, *later_keys = location.keys
    previous = None
    for step in route:
        if step.makes_new_rows and later_keys:
            key = later_keys.pop(0)
        row = TracedRow(step, plan.context(step), plan.require_all(step), location.piece, key, previous)
        event = step.explain_row(row) if isinstance(step, ExplainingStep) else basic_event(row)
        if event.outcome != KEPT:
            yield StepEvent(step, event)
            return
        if row.kept:  # A step that writes shards has no table of rows.
            _add_content(event, row.kept, previous)
            previous = row.kept
        yield StepEvent(step, event)


def _add_content(event: Event, row: StoredRow, previous: StoredRow | None) -> None:
    """Add the row's text if the step made or changed it, and its number of tokens if it has any."""
    if "text" in row.frame.columns and (previous is None or previous.get("text") != row.get("text")):
        event.add_value("text", row.get("text"))
    if "tokens" in row.frame.columns:
        event.add_value("tokens", len(row.get("tokens")))
