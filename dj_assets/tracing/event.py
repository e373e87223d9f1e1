"""An event is what one step did to a row. `explain` prints it as JSON, or as a headline with details below.

A row that a step sets aside, as users are told, is in that step's table `rejects`, and is called a reject here.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import StoredRow

KEPT = "kept"
SET_ASIDE = "set aside"
REPLACED = "replaced"
MAX_TEXT_CHARS = 200
"""A text that is shown as a value is cut short after this many characters."""


@dataclass
class Event:
    outcome: str
    """A word or two for programs to read. The trace goes on to the next step only if this is `KEPT`."""
    headline: str
    """The outcome as people read it, in one line."""
    fields: dict[str, Any] = field(default_factory=dict)
    """What `--json` prints beside the outcome."""
    details: list[str] = field(default_factory=list)
    """The lines below the headline. They are escaped and wrapped when they are printed."""
    file: str | None = None
    """The location of a file that the row ended up in. It is printed after the headline."""

    def add_value(self, name: str, value: object) -> None:
        """Add a field, and a line of details that shows it."""
        self.fields[name] = value
        self.details.append(f"{name}: {format_value(value)}")

    def add_keys(self, name: str, keys: list[str]) -> None:
        """Add a field that lists the keys of other rows, and a line of details if there are any."""
        self.fields[name] = keys
        if keys:
            self.details.append(f"{name}: {' '.join(keys)}")


def basic_event(row: TracedRow) -> Event:
    """Return what any step's tables say about a row: it was kept, set aside, or replaced by rows made from it."""
    if row.kept:
        return Event(KEPT, KEPT)
    if row.rejected:
        return set_aside_event(row.rejected)
    event = Event(REPLACED, REPLACED)
    event.add_keys("rows", row.derived_keys("rows"))
    event.add_keys("rejects", row.derived_keys("rejects"))
    return event


def set_aside_event(reject: StoredRow) -> Event:
    """Return the event of a row in a table of rejects."""
    reason = reject.get("_reason")
    if not reason:
        return Event(SET_ASIDE, SET_ASIDE)
    return Event(SET_ASIDE, f"{SET_ASIDE}: {reason}", {"reason": reason})


def format_value(value: object) -> str:
    """Write a value for a line of text. A long text is cut short."""
    if value is None:
        return "missing"
    if isinstance(value, str):
        ellipsis = "…" if len(value) > MAX_TEXT_CHARS else ""
        return f'"{value[:MAX_TEXT_CHARS]}{ellipsis}"'
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, list | dict):
        return format_value(json.dumps(value, ensure_ascii=False))[1:-1]
    return str(value).lower()
