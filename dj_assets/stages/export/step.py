"""The step between a dataset's shards and its publication.

It works on one piece at a time, a piece being a part that the source is cut into.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.recipe import RecipeFile
from dj_assets.rows.schema import RowKind

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

MEGATRON_NEEDS_TOKENS = 'megatron needs integers in an array called "tokens". Add a vocabulary.'
PARQUET_VERSION = 2
"""Like the step's `version`, for changes that affect only the Parquet files."""
CHAT_COLUMNS_VERSION = 1
"""The same for the Parquet and JSON Lines files of rows that may be conversations."""


class ExportStep(PieceStep):
    """Checks the shards where they lie, lists them, and writes the rows in any other formats that are asked for.

    Each result repeats the `ShardFacts` of the shards step, which list and count the piece's shards. It also has a
    file named `<split>.<extension>` for each split and format.
    """

    stage = "export"
    facts_type = ShardFacts
    recipe_keys = ("export",)
    asset_kinds = ("webdataset",)
    passes_rows = False

    def __init__(self, recipe_file: RecipeFile, name: str, shards: PieceStep, formats: Collection[str]) -> None:
        super().__init__(recipe_file, name, shards)
        self._shards = shards
        self._formats = formats
        self._has_row_files = "parquet" in formats or "jsonl" in formats

    def fingerprint_settings(self) -> Any:
        formats = sorted(set(self._formats))
        return [formats, PARQUET_VERSION] if "parquet" in formats else formats

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # The other formats are made from what the shards are made from: the rows and their splits.
        rows = self._shards.fingerprint_inputs(context, piece) if self._formats else None
        shards_result = context.results.require(self._shards, piece)
        inputs = [shards_result.facts, rows]
        if self._has_row_files and self._shards.input_schema(piece).kind is RowKind.TEXT:
            inputs.append(CHAT_COLUMNS_VERSION)
        # Where shards mix the rows of several pieces, the facts do not tell how many rows this one has.
        rows_in_shards = sum(counts["rows"] for counts in shards_result.facts_as(ShardFacts)["splits"].values())
        if not self._formats and shards_result.rows != rows_in_shards:
            inputs.append(shards_result.rows)
        return inputs

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.energon.shard_validation import validate_shard

        shards_result = task.context.results.require(self._shards, piece)
        for shard in shards_result.facts_as(ShardFacts)["shards"]:
            validate_shard(task.output, shards_result.files[shard["path"]], shard["samples"])
        task.result.rows = shards_result.rows
        task.result.facts = shards_result.facts
        if self._formats:
            self._write_formats(task, piece)

    def _write_formats(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.export.formats import MissingTokensError, write_formats

        batches = with_room_for_texts(task, self._shards.batches(task, piece), piece, "export")
        schema = self._shards.input_schema(piece)
        try:
            has_chats = write_formats(task, self._formats, schema, batches, splitter_for(self.recipe, piece))
        except MissingTokensError:
            raise self.error(MEGATRON_NEEDS_TOKENS, "export") from None
        if has_chats and self._has_row_files:
            task.result.facts = {**task.result.facts, "exports_chats": True}
