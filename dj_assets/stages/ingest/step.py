from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.plan.step import Merge, PieceStep, Step
from dj_assets.settings import no_such

if TYPE_CHECKING:
    from dj_assets.plan.job import Job
    from dj_assets.plan.pieces import Piece
    from dj_assets.plan.plan import Plan
    from dj_assets.store.records import Result


class Origin(PieceStep):
    """The first step of a dataset with pieces of its own. It leaves the table `origins` and the fact `lines`."""


class Ingest(Origin):
    """Reads the source files, gives each row a key, and sets aside the lines that cannot be read."""

    stage = "ingest"

    def settings(self) -> Any:
        source = self.file.recipe.source(self.name)
        read = source.dump("format", "id", "text", "arrays", "label", "numeric", "categorical", "max_unreadable")
        return [read, self.file.trial]

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        hashes = plan.hashes(self.name)
        return [(span.file.name, span.number, hashes[span]) for span in piece.spans]

    def compute(self, job: Job, piece: Piece) -> None:
        from dj_assets.stages.ingest.reading import ingest_piece

        ingest_piece(job, piece, self.file.recipe.source(self.name), self.file.trial)

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        count = sum(result.rejected for result in results)
        command = f"{self.show_command} --stage ingest --rejected"
        return [f"{self.name}: {count:,} unreadable row{'s' * (count > 1)} set aside. See: {command}"] if count else []


def origin_of(step: Step) -> Origin:
    return step if isinstance(step, Origin) else origin_of(step.deps[0])


class UniqueIds(Merge):
    """Fails if two rows have the same `source.id`."""

    stage = "unique_ids"

    def inputs(self, plan: Plan) -> Any:
        return [result.table("origins").digest for result in plan.need_all(self.upstream).values()]

    def compute(self, job: Job) -> None:
        from dj_assets.stages.ingest.origins import check_unique_ids

        check_unique_ids(job, self.upstream)


class NamedColumns(Merge):
    """Fails if a table's column is in no file, since it would otherwise pass for a missing value in every row."""

    stage = "named_columns"

    def settings(self) -> Any:
        return self.file.recipe.source(self.name).columns

    def inputs(self, plan: Plan) -> Any:
        results = plan.need_all(self.upstream).values()
        return sorted({name for result in results for name in result.facts["fields"]})

    def compute(self, job: Job) -> None:
        present = self.inputs(job.plan)
        for name in self.settings():
            if name not in present:
                raise self.file.error(no_such("column", name, present), "datasets", self.name, "source")
