"""Tells `dj-assets explain` which pairs were made from a document, or why a model's reply was unusable.

A *pair* is a question with its answer. Unusable pairs and replies are set aside in the table `rejects`, with the
model's reply in `_reply`.
"""

from dj_assets.tracing.event import Event, basic_event
from dj_assets.tracing.row import TracedRow

ASKED_ABOUT = "asked about"


def explain_qa(row: TracedRow) -> Event:
    is_document = row.key == row.input.get("_key")
    if is_document:
        event = Event(ASKED_ABOUT, ASKED_ABOUT)
        event.add_keys("pairs", row.derived_keys("rows"))
        event.add_keys("unusable", row.derived_keys("rejects"))
        return event

    event = basic_event(row)
    if not row.kept and row.rejected and row.rejected.get("_reply"):
        event.add_value("reply", row.rejected.get("_reply"))
    return event
