from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import PieceStep
from dj_assets.rows.splits import Splitter

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext


class ShardsStep(PieceStep):
    """Shares the rows out between the splits, and writes each split as WebDataset tars, named by their content."""

    stage = "shards"
    version = 2
    sections = ("shards", "splits")

    def settings(self) -> Any:
        source = self.file.recipe.source(self.name)
        shape = self.dataset.shards.dump("max_bytes", "max_samples", "rows_per_sample", "pack", "shuffle_seed")
        return [self.name, source.kind == "table", bool(source.id), shape]

    def splitter(self, piece: Piece) -> Splitter:
        return Splitter(self.file.recipe, piece)

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        return [super().inputs(plan, piece), self.splitter(piece).identity()]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.writing import write_shards

        write_shards(task, self, self.batches(task, piece), self.splitter(piece))
