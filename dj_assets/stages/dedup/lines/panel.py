"""Makes the panel of `dedup: lines`, its section of the HTML report: counts, and the most repeated lines."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dj_assets.panels.examples import Example
from dj_assets.panels.panel import Link, Panel, PanelContext
from dj_assets.stages.dedup.facts import LineMergeFacts, LineRemovalFacts, LineSignatureFacts
from dj_assets.stages.dedup.lines.lookup import LinePlace, locate_lines
from dj_assets.stages.dedup.lines.merge_step import LineMergeStep
from dj_assets.stages.dedup.lines.row_texts import RowLines
from dj_assets.stages.dedup.lines.splitting import Unit
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.store.tables import read_table

TEMPLATE = Path(__file__).with_name("panel.html")
MAX_LINE_CHARS = 300
EMPTIED_ROWS_SHOWN = 4


class RepeatedLine(NamedTuple):
    text: str
    removed: int
    """How many copies of it were removed."""
    first_row: Example
    against_dataset: str | None


def read_lines_panel(context: PanelContext, merge: LineMergeStep) -> Panel | None:
    """Return the panel, or None if the merge step or any piece has no result for the current files and settings."""
    merged = context.step_context.results.find(merge)
    if merged is None or context.stale_pieces:
        return None
    config = merge.config
    merge_facts = merged.facts_as(LineMergeFacts)
    summaries = context.step_context.results.require_all(merge.summary).values()
    removal_facts = [result.facts_as(LineRemovalFacts) for result in context.results.values()]
    values = {
        "unit": config.unit,
        "per": config.per,
        "compared": sum(result.table("lines").rows for result in summaries),
        "removed": sum(merge.removals(context.step_context, piece).rows for piece in context.results),
        "distinct": merge_facts["repeated_lines"],
        "bytes_removed": sum(facts["bytes_removed"] for facts in removal_facts),
        "rows_shortened": sum(facts["rows_shortened"] for facts in removal_facts),
        "rows_emptied": sum(result.rejected for result in context.results.values()),
        "rows_left_whole": sum(result.facts_as(LineSignatureFacts)["rows_left_whole"] for result in summaries),
        "most_repeated": _read_repeated_lines(context, merge, merge_facts["most_repeated"], config.unit),
        "emptied_examples": _request_emptied_rows(context),
    }
    return Panel(TEMPLATE, values, [Link(context.step.stage, context.element_id)])


def _request_emptied_rows(context: PanelContext) -> list[Example]:
    examples: list[Example] = []
    for piece, result in context.results.items():
        for position in range(min(result.rejected, EMPTIED_ROWS_SHOWN - len(examples))):
            examples.append(context.examples.request(context.step, piece, "rejects", position))
    return examples


def _read_repeated_lines(
    context: PanelContext, merge: LineMergeStep, counts: Sequence[tuple[int, int]], unit: Unit
) -> list[RepeatedLine]:
    """`counts` has the number of each line's first copy, and how many other copies were removed."""
    numbering = Numbering(context.step_context, merge.summaries)
    places = locate_lines(context.step_context.output, numbering, [number for number, _ in counts])
    lines = []
    for place, text, (_, removed) in zip(places, _read_texts(context, places, unit), counts, strict=True):
        piece = place.piece
        first_row = context.examples.request(piece.summary.upstream, piece.piece, "rows", place.row_position)
        shown_text = text if len(text) <= MAX_LINE_CHARS else f"{text[:MAX_LINE_CHARS]} …"
        lines.append(RepeatedLine(shown_text, removed, first_row, piece.against_dataset))
    return lines


def _read_texts(context: PanelContext, places: Sequence[LinePlace], unit: Unit) -> list[str]:
    """Return the line at each place. Each piece's rows are read once, and only as far as needed."""
    unread_by_piece = defaultdict(list)
    for index, place in enumerate(places):
        unread_by_piece[place.piece.summary, place.piece.piece].append(index)
    texts = [""] * len(places)
    for (summary, piece), unread in unread_by_piece.items():
        has_pairs = summary.input_schema(piece).has_pairs
        rows = context.step_context.results.require(summary.upstream, piece).table()
        unread.sort(key=lambda index: places[index].row_position, reverse=True)
        batch_start = 0
        for batch in read_table(context.step_context.output, rows):
            while unread and places[unread[-1]].row_position < batch_start + batch.num_rows:
                index = unread.pop()
                place = places[index]
                row = batch.slice(place.row_position - batch_start, 1)
                row_lines = RowLines(row, unit, has_pairs=has_pairs, is_against=bool(place.piece.against_dataset))
                texts[index] = row_lines.lines.content_at(place.index_in_row)
            if not unread:
                break
            batch_start += batch.num_rows
    return texts
