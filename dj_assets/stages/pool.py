"""Several datasets as one, for `from: [a, b]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.plan.step import PieceStep
from dj_assets.stages.ingest.step import Origin, origin_of

if TYPE_CHECKING:
    from dj_assets.plan.job import Job
    from dj_assets.plan.pieces import Piece
    from dj_assets.plan.plan import Plan
    from dj_assets.store.records import Result


class Pool(Origin):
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
        return plan.need(origin_of(step), own)

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        read = self._read_by(plan, piece)
        lines = [read.table().digest, read.table("origins").digest, read.facts["lines"]]
        return [piece.name, super().inputs(plan, piece), lines]

    def compute(self, job: Job, piece: Piece) -> None:
        import polars as pl

        from dj_assets.stages.ingest.origins import lines_by_key
        from dj_assets.store.arrays import to_batch, to_frame

        assert piece.member is not None
        read, prefix = self._read_by(job.plan, piece), f"{piece.member.dataset}-"
        lines = lines_by_key(job.output, read).rename({"_key": "_document"})
        ids = [
            pl.Series([span.file.id for span in each.spans], dtype=pl.UInt64) for each in (piece.member.piece, piece)
        ]
        for rows in map(to_frame, self.batches(job, piece)):
            keys = [name for name in ("_key", "_document") if name in rows.columns]
            origins = rows.select(_document=keys[-1]).join(lines, "_document", "left", maintain_order="left")
            job.write(to_batch(origins.with_columns(_document=prefix + pl.col("_document"))), "origins")
            renamed = {name: prefix + pl.col(name) for name in keys}
            job.write(to_batch(rows.with_columns(pl.col("_file").replace_strict(*ids), **renamed)))
        job.result.facts = {"lines": read.facts["lines"], "pooled": True}
