"""The step of `dedup: lines` that compares the lines of all pieces, the parts that the source is cut into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.stages.dedup.config import Lines
from dj_assets.stages.dedup.facts import LineMergeFacts
from dj_assets.stages.dedup.lines.tables import removals_table
from dj_assets.stages.dedup.step import MergeStep
from dj_assets.store.records import Result, Table

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class LineMergeStep(MergeStep[Lines]):
    """Finds the repeated lines across all partitions. The first copy by path and position stays."""

    facts_type = LineMergeFacts

    def fingerprint_settings(self) -> Any:
        return [self.config.name, [summary.kind for summary in self.summaries]]

    def fingerprint_inputs(self, context: StepContext) -> Any:
        return [summary_digests(context.results.require_all(summary)) for summary in self.summaries]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.lines.repeats import write_repeats
        from dj_assets.stages.dedup.numbering import Numbering

        write_repeats(task, Numbering(task.context, self.summaries))

    def result_for(self, context: StepContext, piece: Piece) -> Result:
        """Return the result that has a piece's two tables."""
        return context.results.require(self)

    def removals(self, context: StepContext, piece: Piece) -> Table:
        return self.result_for(context, piece).table(removals_table(piece))


def summary_digests(summaries: dict[Piece, Result]) -> list[tuple[str, str, str]]:
    return [(piece.name, each.table().digest, each.table("lines").digest) for piece, each in summaries.items()]
