"""Tells `dj-assets explain` which lines a row has lost, and which row has the first copy of each."""

from typing import Any, NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.stages.dedup.lines.lookup import LinePlace, locate_lines
from dj_assets.stages.dedup.lines.merge_step import LineMergeStep
from dj_assets.stages.dedup.lines.row_texts import RowLines
from dj_assets.stages.dedup.lines.tables import first_copies_table, removals_table
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.store.tables import RowCursor, read_table
from dj_assets.tracing.event import Event, basic_event, format_value
from dj_assets.tracing.row import TracedRow

MAX_LINES_LISTED = 1000
"""How many of the lost lines the JSON has."""
MAX_LINES_PRINTED = 20


class _Removals(NamedTuple):
    total: int
    indexes: list[int]
    """The index within the row of each of the first `MAX_LINES_LISTED` lines that it lost."""
    first_numbers: list[int]
    """The number of the first copy of each of those."""


def explain_lines(row: TracedRow, merge: LineMergeStep) -> Event:
    unit = merge.config.unit
    event = basic_event(row)
    has_pairs = row.step.input_schema(row.piece).has_pairs
    row_lines = RowLines(arrays.to_batch(row.input.frame), unit, has_pairs=has_pairs)
    removals = _read_removals(row, merge, len(row_lines.lines))
    event.fields |= {"lines_removed": removals.total, "removed": []}
    if row_lines.is_left_whole[0]:
        event.headline = "kept whole, as chats, question-answer pairs and rows with media are"
    if removals.total == 0:
        return event
    if row.kept:
        event.headline = f"kept, without {removals.total:,} repeated {unit}{'' if removals.total == 1 else 's'}"

    numbering = Numbering(row.step_context, merge.summaries)
    first_copies = locate_lines(row.step_context.output, numbering, removals.first_numbers)
    for index, first_copy in zip(removals.indexes, first_copies, strict=True):
        removed: dict[str, Any] = {
            "line": row_lines.line_number(index),
            "text": row_lines.lines.content_at(index),
            "duplicate_of": first_copy.row_key,
        }
        if first_copy.piece.against_dataset:
            removed["duplicate_in"] = first_copy.piece.against_dataset
        event.fields["removed"].append(removed)
        if len(event.details) < MAX_LINES_PRINTED:
            holder = _describe_holder(first_copy, row.key)
            event.details.append(f"line {removed['line']:,}, first in {holder}: {format_value(removed['text'])}")
    if removals.total > MAX_LINES_PRINTED:
        event.details.append(f"and {removals.total - MAX_LINES_PRINTED:,} more")
    return event


def _describe_holder(first_copy: LinePlace, own_key: str) -> str:
    if first_copy.piece.against_dataset:
        return f"{first_copy.row_key} of {first_copy.piece.against_dataset}"
    return "this row" if first_copy.row_key == own_key else first_copy.row_key


def _count_lines_before(row: TracedRow, merge: LineMergeStep) -> int:
    """Return how many lines the rows before this one in its piece have."""
    rows = row.step_context.results.require(merge.summary, row.piece).table()
    rows_left = row.input.position
    line_count = 0
    for batch in read_table(row.step_context.output, rows, "line_count"):
        line_count += int(arrays.to_numpy(batch["line_count"])[:rows_left].sum())
        rows_left -= batch.num_rows
        if rows_left <= 0:
            break
    return line_count


def _read_removals(row: TracedRow, merge: LineMergeStep, line_count: int) -> _Removals:
    output = row.step_context.output
    merged = merge.result_for(row.step_context, row.piece)
    lines_before = _count_lines_before(row, merge)
    first_copies = RowCursor(read_table(output, merged.table(first_copies_table(row.piece))))
    total = 0
    indexes: list[int] = []
    first_numbers: list[int] = []
    for batch in read_table(output, merged.table(removals_table(row.piece))):
        batch_indexes = arrays.to_numpy(batch["position"]) - lines_before
        firsts = arrays.to_numpy(first_copies.take(batch.num_rows)["first"])
        in_row = np.flatnonzero((batch_indexes >= 0) & (batch_indexes < line_count))
        total += len(in_row)
        listed = in_row[: MAX_LINES_LISTED - len(indexes)]
        indexes += batch_indexes[listed].tolist()
        first_numbers += firsts[listed].tolist()
    return _Removals(total, indexes, first_numbers)
