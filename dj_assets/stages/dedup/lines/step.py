"""The steps of `dedup: lines` that work on each piece, a part that the source is cut into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.panels.step import PanelStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.config import Lines
from dj_assets.stages.dedup.facts import LineRemovalFacts, LineSignatureFacts
from dj_assets.stages.dedup.lines.merge_step import LineMergeStep
from dj_assets.stages.dedup.step import SummaryStep
from dj_assets.store.records import Result
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class LineSummaryStep(SummaryStep[Lines]):
    """Hashes each line."""

    facts_type = LineSignatureFacts

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.dedup.lines.signatures import write_line_signatures

        batches = with_room_for_texts(task, self.text_batches(task, piece), piece, "dedup")
        has_pairs = self.input_schema(piece).has_pairs
        write_line_signatures(task, batches, self.config, has_pairs=has_pairs, is_against=self.is_against)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        left_whole = sum(result.facts_as(LineSignatureFacts)["rows_left_whole"] for result in results)
        if left_whole == 0:
            return []
        rows = sum(result.rows for result in results)
        return [
            "dedup removes no lines from chats, question-answer pairs or rows with media, which are"
            f" {left_whole:,} of {rows:,} rows. To drop repeated ones, use exact or near."
        ]


class LineAgainstStep(LineSummaryStep):
    """Hashes each line of the rows that another dataset kept."""

    is_against = True


class LineDedupStep(PanelStep, ExplainingStep):
    """Removes the repeated lines from each text, and sets aside the rows that have nothing left."""

    stage = "dedup"
    facts_type = LineRemovalFacts
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, merge: LineMergeStep) -> None:
        super().__init__(recipe_file, name, rows, merge)
        self.merge = merge
        self.config = merge.config

    def fingerprint_settings(self) -> Any:
        return [self.config.name, self.config.unit]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # Only this piece's removals count, so that a new file does not redo the pieces that lose the same lines.
        return [super().fingerprint_inputs(context, piece), self.merge.removals(context, piece).digest]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.dedup.lines.removal import remove_lines

        removals = self.merge.removals(task.context, piece)
        rows = task.context.results.require(self.upstream, piece).table()
        if removals.rows == 0:
            task.result.tables["rows"] = rows
            task.result.facts = LineRemovalFacts(rows_shortened=0, bytes_removed=0)
            return
        batches = with_room_for_texts(task, self.batches(task, piece), piece, "dedup")
        remove_lines(task, rows, batches, removals, self.config.unit, f"only repeated {self.config.unit}s")

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.dedup.lines.panel import read_lines_panel

        return read_lines_panel(context, self.merge)

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.dedup.lines.explain import explain_lines

        return explain_lines(row, self.merge)
