from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.importing import import_named
from dj_assets.io.format_table import FORMATS, WHOLE_FILE
from dj_assets.recipe import SourceConfig
from dj_assets.settings import Mistake, unknown_name_message
from dj_assets.stages.ingest.referenced_files import ReferencedFiles

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


DOCUMENTS = {name for name, format in FORMATS.items() if format.row == WHOLE_FILE}


class OriginStep(PieceStep):
    """The first step of a dataset with pieces of its own. It leaves the table `origins` and the fact `lines`."""


class IngestStep(OriginStep):
    """Reads the source files, gives each row a key, and sets aside the lines that cannot be read."""

    stage = "ingest"
    version = 2
    sections = ("source",)
    reads_files = True

    @property
    def source(self) -> SourceConfig:
        return self.file.recipe.source(self.name)

    def settings(self) -> Any:
        return [self.source.reading | {"media_folder": bool(self.source.media_folder)}, self.file.trial]

    def supplies(self, plan: Plan) -> Any:
        try:
            return own_reader(plan, self.source)[1] if self.source.has_own_reader else None
        except Mistake as mistake:
            raise self.file.error(str(mistake), "datasets", self.name, "source", "format") from None

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        return {f"the code of {self.source.format}": self.supplies(plan)} if self.source.has_own_reader else {}

    def holds(self, plan: Plan, result: Result) -> bool:
        for name, used in result.facts.get("libraries", {}).items():
            if plan.memoize(("installed", name), partial(_installed, name)) not in (None, used):
                return False
        return "named" not in result.files or ReferencedFiles(plan, self.name).are_unchanged(result.files["named"])

    def inputs(self, plan: Plan, piece: Piece) -> Any:
        hashes = plan.hashes(self.name)
        return [(span.file.name, span.file.entry.path, span.number, hashes[span]) for span in piece.spans]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.ingest.reading import ingest_piece

        reader = own_reader(task.plan, self.source)[0] if self.source.has_own_reader else None
        ingest_piece(task, piece, self.source, self.file.trial, ReferencedFiles(task.plan, self.name), reader)

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        found, formats = [], {name: file for result in results[::-1] for name, file in result.facts["formats"].items()}
        if count := sum(result.rejected for result in results):
            [(reason, _)] = sum((Counter(result.facts["reasons"]) for result in results), Counter[str]()).most_common(1)
            rows = "1 unreadable row set aside" if count == 1 else f"{count:,} unreadable rows set aside, such as"
            found.append(f"{rows}: {reason}. See: {self.show_command} --stage ingest --rejected")
        seen, source = {name for result in results for name in result.facts["fields"]}, self.source
        for setting in ("text", "keep_fields", "media") if any(result.rows for result in results) else ():
            missing = (name for name in getattr(source, setting) or () if name not in seen)
            found += [f'source.{setting} names "{name}", which no row has.' for name in missing]
        if "media" in formats and not any("named" in result.files for result in results):
            found.append(
                f"{formats['media']} and any other media files are passed over: no row names one. See source.media."
            )
        if (documents := sorted(formats.keys() & DOCUMENTS)) and formats.keys() - {*DOCUMENTS, "media"}:
            found.append(
                f"{formats[documents[0]]} is read as one document, beside files of rows. Is it for source.exclude?"
            )
        return [f"{self.name}: {warning}" for warning in found]


def own_reader(plan: Plan, source: SourceConfig) -> tuple[Any, str]:
    """The function that `source.format` names, and the hash of its code."""
    return plan.memoize(("reader", source.format), lambda: import_named(str(source.format), plan.file.path.parent))


def _installed(package: str) -> str | None:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=package)), None)


def origin_of(step: Step) -> OriginStep:
    return step if isinstance(step, OriginStep) else origin_of(step.deps[0])


class UniqueIdsCheck(DatasetStep):
    """Fails if two rows have the same `source.id`."""

    stage = "unique_ids"

    def inputs(self, plan: Plan) -> Any:
        return [result.table("origins").digest for result in plan.require_all(self.upstream).values()]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.engine.origins import check_unique_ids

        check_unique_ids(task, self.upstream)


class NamedColumnsCheck(DatasetStep):
    """Fails if a table's column is in no file, since it would otherwise pass for a missing value in every row."""

    stage = "named_columns"

    def settings(self) -> Any:
        return self.file.recipe.source(self.name).columns

    def inputs(self, plan: Plan) -> Any:
        results = plan.require_all(self.upstream).values()
        return sorted({name for result in results for name in result.facts["fields"]})

    def compute(self, task: TaskContext) -> None:
        present = self.inputs(task.plan)
        for name in self.settings():
            if name not in present:
                raise self.file.error(unknown_name_message("column", name, present), "datasets", self.name, "source")
