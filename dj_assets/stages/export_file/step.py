"""The step that writes `export.file`.

With `export.shard_size`, the file is written as numbered *parts*. A file's *stamp* is a string, such as its size and
times, that changes whenever its content may have. It saves reading a file to see that it is unchanged.
"""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from dj_assets.engine.context import StepContext
from dj_assets.engine.own_exports import export_note_path
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.recipe import ExportConfig, RecipeFile
from dj_assets.stages.export_file.clashes import ExportTarget
from dj_assets.store.hashing import hash_file
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import Result
from dj_resources.storage import Folder

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

WrittenFiles = dict[str, tuple[str | None, str]]
"""The stamp and the hash of each exported file, by its name."""


class ExportFileFacts(TypedDict):
    files: WrittenFiles


class ExportFileStep(DatasetStep):
    """Writes the kept rows to one file, or a numbered few, with the fields that the source gave them."""

    stage = "file"
    facts_type = ExportFileFacts
    asset_kinds = ("file",)
    follows_publish = True
    fallback_reason = "the exported file is missing or was edited, or its rows or settings changed"

    def __init__(
        self, recipe_file: RecipeFile, name: str, rows: PieceStep, publish: Step, config: ExportConfig
    ) -> None:
        super().__init__(recipe_file, name, rows, publish)
        self._publish = publish
        self._config = config
        self._location = recipe_file.locate(str(config.file))

    def _folder(self, context: StepContext) -> Folder:
        return context.storage.folder(posixpath.dirname(self._location))

    def fingerprint_settings(self) -> Any:
        return [self._config.dump("file", "shard_size"), self.recipe.source(self.name).text_field]

    def external_inputs(self, context: StepContext) -> None:
        """Raise if the path clashes with other files. The step has no external inputs, but runs call this first."""
        if clash := ExportTarget(context, self.name).find_clash():
            raise self.error(f"{clash} Export elsewhere.", "export", "file")

    def fingerprint_inputs(self, context: StepContext) -> Any:
        # The dataset has to be published first, though the file does not depend on that result.
        context.results.require(self._publish)
        results = context.results.require_all(self.upstream)
        return [[result.table().digest, self._text_fields(piece)] for piece, result in results.items()]

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        folder = self._folder(context)
        files = result.facts_as(ExportFileFacts)["files"]
        return all(_is_as_written(folder, name, stamp, digest) for name, (stamp, digest) in files.items())

    def compute(self, task: TaskContext) -> None:
        folder = self._folder(task.context)
        drafts = self._write_drafts(task)
        files = {
            name: _move_into_place(draft, folder, name)
            for name, draft in zip(self._file_names(len(drafts)), drafts, strict=True)
        }
        self._remove_earlier_parts(task, folder, files)
        task.result.facts = ExportFileFacts(files=files)
        task.result.rows = sum(result.rows for result in task.context.results.require_all(self.upstream).values())

    def _write_drafts(self, task: TaskContext) -> list[Path]:
        """Write the file, or each of its parts, at a temporary local path, and return those paths."""
        from dj_assets.stages.export_file.writer import PieceRows, UnexportableRowsError, write_drafts

        pieces = {
            piece: PieceRows(result.table(), self.upstream.output_schema(piece), self._text_fields(piece))
            for piece, result in task.context.results.require_all(self.upstream).items()
        }
        suffix = posixpath.splitext(self._location)[1]
        try:
            return write_drafts(task, self.name, pieces, suffix, self._config.shard_size)
        except UnexportableRowsError as error:
            raise self.error(str(error), "export", "file") from None

    def _text_fields(self, piece: Piece) -> tuple[str, ...]:
        return self.recipe.source(piece.unpooled.dataset).texts

    def _file_names(self, count: int) -> list[str]:
        name = posixpath.basename(self._location)
        if not self._config.shard_size:
            return [name]
        stem, suffix = posixpath.splitext(name)
        width = len(str(count)) + 1
        return [f"{stem}-{number:0{width}}-of-{count:0{width}}{suffix}" for number in range(count)]

    def _remove_earlier_parts(self, task: TaskContext, folder: Folder, files: WrittenFiles) -> None:
        """Remove the parts that an earlier run wrote and this one did not, so that a glob does not find them.

        A part that the user has edited is left alone.
        """
        note_path = export_note_path(str(self._config.file))
        earlier_files = (read_note(task.output, note_path) or {}).get("files", {})
        for name, (stamp, digest) in earlier_files.items():
            if name not in files and _is_as_written(folder, name, stamp, digest):
                folder.remove(name)
        write_note(task.output, note_path, {"files": files})

    def exported_files(self, context: StepContext, result: Result) -> list[str]:
        folder = self._folder(context)
        return [folder.locate(name) for name in result.facts_as(ExportFileFacts)["files"]]


def _move_into_place(draft: Path, folder: Folder, name: str) -> tuple[str | None, str]:
    """Return the new file's stamp and hash."""
    with draft.open("rb") as file:
        digest = hash_file(file)
    folder.move_into_place(draft, name)
    entry = folder.stat(name)
    return entry.stamp if entry else None, digest


def _is_as_written(folder: Folder, name: str, stamp: str | None, digest: str) -> bool:
    entry = folder.stat(name)
    if entry is None:
        return False
    if stamp in (entry.stamp, entry.checksum_stamp):
        return True
    with folder.open(name) as file:
        return hash_file(file) == digest
