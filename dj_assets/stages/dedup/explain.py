"""Tells `dj-assets explain` which row a duplicate was dropped for, or which duplicates a kept row has.

The row that is kept of a group of duplicates is their *survivor*. Each of the others is set aside in the table
`rejects`, with the survivor's key in `_duplicate_of`. If the survivor is in another dataset, `_duplicate_in` names that
dataset.
"""

import re

import polars as pl

from dj_assets.columnar.arrays import to_batch, to_frame
from dj_assets.fields.reading import read_field
from dj_assets.stages.dedup.config import DocumentConfig
from dj_assets.store.tables import read_table
from dj_assets.tracing.event import Event, basic_event, format_value
from dj_assets.tracing.row import TracedRow
from dj_assets.tracing.search import StoredRow

MAX_DUPLICATES_NAMED = 20
NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?(e[+-]?[0-9]{1,3})?")


def explain_dedup(row: TracedRow, config: DocumentConfig) -> Event:
    event = basic_event(row)
    if row.kept:
        _add_duplicates(event, row, config)
    elif row.rejected and row.rejected.get("_duplicate_of"):
        _add_survivor(event, row.rejected)
    if not row.kept or event.fields["duplicates"]:
        _add_deciding_fields(event, row, config)
    return event


def _add_deciding_fields(event: Event, row: TracedRow, config: DocumentConfig) -> None:
    """Add the row's value of each field that the settings name."""
    batch = to_batch(row.input.frame)
    values = {name: read_field(batch, name, row.step.input_schema(row.piece))[0] for name, _ in config.named_fields()}
    if values:
        event.fields["fields"] = values
        event.details += [f"{name}: {_format_field(value)}" for name, value in values.items()]


def _format_field(value: str | None) -> str:
    """Write a number without quotes, and with all of its digits, since the last one may have decided."""
    return value if value and NUMBER.fullmatch(value) else format_value(value)


def _add_duplicates(event: Event, row: TracedRow, config: DocumentConfig) -> None:
    """Count the rows of all pieces that were dropped as duplicates of this one, and name the first few."""
    is_duplicate = pl.col("_duplicate_of") == row.key
    if config.against:  # A survivor in another dataset may have the same key.
        is_duplicate &= pl.col("_duplicate_in").is_null()
    count = 0
    first_keys: list[str] = []
    for result in row.results.values():
        for batch in read_table(row.step_context.output, result.table("rejects")):
            keys = to_frame(batch).filter(is_duplicate)["_key"]
            count += len(keys)
            first_keys += keys.head(MAX_DUPLICATES_NAMED - len(first_keys)).to_list()
    event.fields["duplicates"] = count
    event.add_keys("keys", first_keys)
    if count:
        event.headline = f"kept, as the survivor of {count:,} more"


def _add_survivor(event: Event, reject: StoredRow) -> None:
    survivor_key = reject.get("_duplicate_of")
    event.fields["duplicate_of"] = survivor_key
    event.headline = f"set aside as a {reject.get('_reason')} of {survivor_key}"
    if other_dataset := reject.get("_duplicate_in"):
        event.fields["duplicate_in"] = other_dataset
        event.headline += f" in {other_dataset}"
    if similarity := reject.get("_similarity"):
        event.add_value("similarity", similarity)
