"""Several datasets as one, for `from: [a, b]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import PieceStep
from dj_assets.stages.ingest.step import OriginStep, origin_of

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


class PoolStep(OriginStep):
    """Puts together the rows that several datasets kept. Each key gains its dataset's name, so that none repeats."""

    stage = "pool"
    sections = ("from_",)

    def above(self, piece: Piece) -> tuple[PieceStep, Piece]:
        assert piece.member is not None
        step = self.deps[self.dataset.pooled.index(piece.member.dataset)]
        assert isinstance(step, PieceStep)
        return step, piece.member.piece

    def _read_by(self, plan: Plan, piece: Piece) -> Result:
        step, own = self.above(piece)
        return plan.require_result(origin_of(step), own)

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        read = self._read_by(plan, piece)
        lines = [read.table().digest, read.table("origins").digest, read.facts["lines"]]
        return [piece.name, super().inputs(plan, piece), lines]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        import polars as pl

        from dj_assets.columnar.arrays import to_batch, to_frame
        from dj_assets.engine.origins import lines_by_key

        assert piece.member is not None
        read, prefix = self._read_by(task.plan, piece), f"{piece.member.dataset}-"
        lines = lines_by_key(task.output, read).rename({"_key": "_document"})
        ids = [
            pl.Series([span.file.id for span in each.spans], dtype=pl.UInt64) for each in (piece.member.piece, piece)
        ]
        for rows in map(to_frame, self.batches(task, piece)):
            keys = [name for name in ("_key", "_document") if name in rows.columns]
            origins = rows.select(_document=keys[-1]).join(lines, "_document", "left", maintain_order="left")
            task.write(to_batch(origins.with_columns(_document=prefix + pl.col("_document"))), "origins")
            renamed = {name: prefix + pl.col(name) for name in keys}
            task.write(to_batch(rows.with_columns(pl.col("_file").replace_strict(*ids), **renamed)))
        task.result.facts = {"lines": read.facts["lines"], "pooled": True}
