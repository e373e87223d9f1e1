from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.config import Exact, Simhash

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Table


class DedupSummaryStep(PieceStep):
    """Gives each document a signature."""

    stage = "dedup_summary"
    sections = ("dedup",)

    def settings(self) -> Any:
        method = self.dataset.dedup
        assert method is not None
        return [method.name, method.dump() | {"against": None}]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        import polars as pl

        from dj_assets.stages.dedup.signatures import sign

        assert self.dataset.dedup is not None
        files = Counter[int]()
        for signatures in task.compute.map(partial(sign, self.dataset.dedup), self.text_batches(task, piece)):
            task.write(signatures)
            files.update({run["value"]: run["len"] for run in pl.Series(signatures["_file"]).rle()})
        task.result.facts["files"] = list(files.items())


class DedupAgainstStep(DedupSummaryStep):
    """Signs the rows that another dataset kept, in the way that this one's are signed."""

    def __init__(self, file: RecipeFile, name: str, rows: PieceStep) -> None:
        super().__init__(file, name, rows)
        self.stage = f"dedup_against_{rows.name}"

    def sources(self) -> list[str]:
        return self.upstream.sources()


class DedupMergeStep(DatasetStep):
    """Finds the duplicates across all partitions. The first by path and position survives."""

    stage = "dedup_merge"
    sections = ("dedup",)

    def __init__(self, file: RecipeFile, name: str, own: DedupSummaryStep, others: Sequence[DedupAgainstStep]) -> None:
        super().__init__(file, name, own, *others)
        self._summaries = [*others, own]

    def settings(self) -> Any:
        return [[step.stage for step in self._summaries], self._distance]

    @property
    def _distance(self) -> int:
        return self.dataset.dedup.distance if isinstance(self.dataset.dedup, Simhash) else 0

    def inputs(self, plan: Plan) -> Any:
        signed = map(plan.require_all, self._summaries)
        return [[(piece.name, result.table().digest) for piece, result in results.items()] for results in signed]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.duplicates import write_verdicts

        write_verdicts(task, self._summaries, self._distance)


class DedupStep(PieceStep):
    """Sets aside each duplicate, with the key of its survivor."""

    stage = "dedup"
    sections = ("dedup",)

    def __init__(self, file: RecipeFile, name: str, rows: PieceStep, merge: DedupMergeStep) -> None:
        super().__init__(file, name, rows, merge)
        self._merge = merge

    def settings(self) -> str:
        return "duplicate" if isinstance(self.dataset.dedup, Exact) else "near duplicate"

    def _verdicts(self, plan: Plan, piece: Piece) -> Table:
        return plan.require_result(self._merge).table(piece.name)

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        # Only this piece's verdicts, so that a duplicate elsewhere leaves it fresh.
        return [super().inputs(plan, piece), self._verdicts(plan, piece).digest]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.duplicates import drop_duplicates

        rows = task.plan.require_result(self.upstream, piece).table()
        drop_duplicates(task, rows, self._verdicts(task.plan, piece), self.settings())
