"""The step that reads a dataset's source files.

It stores one result for each *piece*, which is a list of *spans*: whole files, or one byte range of a large file. A
result's `facts` are the small values that are noted beside its rows. Its `rejected` rows are those that were set aside.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.pieces import Piece
from dj_assets.importing import import_object
from dj_assets.io.format_table import FORMATS, WHOLE_FILE
from dj_assets.recipe import RecipeFile, SourceConfig
from dj_assets.recipe.html import HtmlConfig
from dj_assets.recipe.source import PAGE_FORMATS
from dj_assets.rows.schema import RowSchema, is_within
from dj_assets.settings import RecipeError
from dj_assets.stages.ingest.facts import IngestFacts
from dj_assets.stages.ingest.notice_warnings import NoticeTotals
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

DOCUMENT_FORMATS = {name for name, file_format in FORMATS.items() if file_format.row == WHOLE_FILE}
"""The formats in which a whole file is one row."""


class IngestStep(OriginStep):
    """Reads the source files, gives each row a key, and sets aside the lines that cannot be read.

    If rows name media files, the result lists those files in a file of its own, called `named`.
    """

    stage = "ingest"
    version = 4
    facts_type = IngestFacts
    recipe_keys = ("source",)
    asset_kinds = ("polars",)
    reads_files = True

    def __init__(self, recipe_file: RecipeFile, name: str, source: SourceConfig) -> None:
        super().__init__(recipe_file, name)
        self.source = source
        self.read_fields: set[str] = set()
        """The fields that the recipe has later steps read, in this dataset or another. The pipeline fills it in."""

    def input_schema(self, piece: Piece) -> RowSchema:
        return self.source.row_schema

    def watched_folders(self) -> list[str]:
        return [self.recipe_file.locate(self.source.media_folder)] if self.source.media_folder else []

    def fingerprint_settings(self) -> Any:
        # The media folder's path is left out, so that nothing is read again when the folder is moved.
        settings = self.source.reading_settings() | {"media_folder": bool(self.source.media_folder)}
        # `trial` is the limit on rows in a run with `--limit`.
        return [settings, self.recipe_file.trial]

    def external_inputs(self, context: StepContext) -> str | None:
        """Return the hash of the code of the user's own reader, if the source has one."""
        return self._own_reader(context)[1]

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        if not self.source.has_own_reader:
            return {}
        return {f"the code of {self.source.format}": self.external_inputs(context)}

    def _own_reader(self, context: StepContext) -> tuple[Any, str | None]:
        """Return the function that `source.format` names and the hash of its code, or None for both."""
        if not self.source.has_own_reader:
            return None, None
        load = partial(import_object, str(self.source.format), self.recipe_file.code_folder)
        try:
            return context.memoize(("reader", self.source.format), load)
        except RecipeError as mistake:
            raise self.error(str(mistake), "source", "format") from None

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        hashes = context.sources.hashes(self.name)
        return [(span.file.name, span.file.entry.path, span.number, hashes[span]) for span in piece.spans]

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        """Return whether the libraries and media files that a piece used are unchanged. Only its result lists them."""
        for package, used_version in result.facts_as(IngestFacts).get("libraries", {}).items():
            installed_version = context.memoize(("installed version", package), partial(_installed_version, package))
            if installed_version is not None and installed_version != used_version:
                return False
        if "named" in result.files:
            return ReferencedFiles(context, self.name).are_unchanged(result.files["named"])
        return True

    def has_unlisted_inputs(self, result: Result) -> bool:
        return "named" in result.files

    def referenced_files(self, context: StepContext, result: Result) -> dict[str, int]:
        if "named" not in result.files:
            return {}
        return ReferencedFiles(context, self.name).sizes(result.files["named"])

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.ingest.reading import ingest_piece

        own_reader, _ = self._own_reader(task.context)
        referenced_files = ReferencedFiles(task.context, self.name, task.memory_limit)
        ingest_piece(task, piece, self.source, self.recipe_file.trial, referenced_files, own_reader)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        warnings = [*self._warn_of_rejects(results), *self._warn_of_fields(results), *_warn_of_formats(results)]
        warnings += self._warn_of_unused_html_settings(results)
        notices = NoticeTotals(total for result in results for total in result.facts_as(IngestFacts).get("notices", ()))
        warnings += notices.warnings(sum(result.rows for result in results), self.read_fields)
        return [f"{self.name}: {warning}" for warning in warnings]

    def _warn_of_rejects(self, results: list[Result]) -> list[str]:
        count = sum(result.rejected for result in results)
        if count == 0:
            return []
        reasons = Counter[str]()
        for result in results:
            reasons.update(result.facts_as(IngestFacts)["reasons"])
        [(commonest_reason, _)] = reasons.most_common(1)
        summary = "1 unreadable row set aside" if count == 1 else f"{count:,} unreadable rows set aside, such as"
        command = self.recipe_file.show_command(self.name, self.stage, rejected=True)
        return [f"{summary}: {commonest_reason}. See: {command}"]

    def _warn_of_unused_html_settings(self, results: list[Result]) -> list[str]:
        formats = {name for result in results for name in result.facts_as(IngestFacts)["formats"]}
        if formats and self.source.html != HtmlConfig() and formats.isdisjoint(PAGE_FORMATS):
            return ["source.html has no effect, since no HTML or WARC file is read."]
        return []

    def _warn_of_fields(self, results: list[Result]) -> list[str]:
        if not any(result.rows for result in results):
            return []
        seen_fields = {name for result in results for name in result.facts_as(IngestFacts)["fields"]}
        named_fields = {"text": self.source.text, "keep_fields": self.source.keep_fields, "media": self.source.media}
        warnings = []
        for setting, names in named_fields.items():
            missing = [name for name in names or () if name not in seen_fields]
            warnings += [f'source.{setting} names "{name}", which no row has.' for name in missing]
        for name in self._unread_kept_columns():
            if name in seen_fields:
                warnings.append(f'source.keep_fields names "{name}", which no step reads. A table does not publish it.')
        return warnings

    def _unread_kept_columns(self) -> list[str]:
        if not self.source.columns:
            return []
        used = {*self.read_fields, *self.source.named}
        kept = self.source.keep_fields or ()
        return [name for name in kept if not any(is_within(name, each) or is_within(each, name) for each in used)]


def _warn_of_formats(results: list[Result]) -> list[str]:
    """Warn of files that the source's path probably takes in by mistake."""
    first_files: dict[str, str] = {}
    for result in results:
        for file_format, file_name in result.facts_as(IngestFacts)["formats"].items():
            first_files.setdefault(file_format, file_name)

    warnings = []
    if "media" in first_files and not any("named" in result.files for result in results):
        warnings.append(
            f"{first_files['media']} and any other media files are passed over: no row names one. See source.media."
        )
    document_formats = first_files.keys() & DOCUMENT_FORMATS
    row_formats = first_files.keys() - DOCUMENT_FORMATS - {"media"}
    if document_formats and row_formats:
        document = first_files[min(document_formats)]
        warnings.append(f"{document} is read as one document, beside files of rows. Is it for source.exclude?")
    return warnings


def _installed_version(package: str) -> str | None:
    from importlib import metadata

    return next((distribution.version for distribution in metadata.distributions(name=package)), None)
