"""The steps of the three kinds of map: those that edit fields, `chunk`, and a user's function.

Each stores one result for each *piece*, a part that the source is cut into.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.functions.config import UserFunction
from dj_assets.recipe import RecipeFile
from dj_assets.rows.columns import Column
from dj_assets.stages.map.config import Chunk, FieldEdit
from dj_assets.stages.map.facts import CHILD_SUFFIX_PATTERN, MapFacts
from dj_assets.store.hashing import hash_name
from dj_assets.store.records import Result
from dj_assets.tracing.step import ExplainingStep
from dj_resources.errors import UserError
from dj_resources.models.hub import load_tokenizer

if TYPE_CHECKING:
    import pyarrow as pa
    from tokenizers import Tokenizer

    from dj_assets.engine.task import TaskContext
    from dj_assets.stages.map.chunks import Splitter
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class _MapStep(ExplainingStep):
    stage = "map"
    config: FieldEdit | Chunk | UserFunction

    def method(self) -> str:
        return self.config.name

    def fingerprint_settings(self) -> Any:
        return [self.config.name, self.config.version, self.config.dump()]

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.map.explain import explain_map

        return explain_map(row)


class FieldEditStep(_MapStep):
    """Renames, drops or fills in fields of each row."""

    asset_kinds = ("polars",)
    config: FieldEdit

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: FieldEdit) -> None:
        super().__init__(recipe_file, name, rows)
        self.config = config

    def fingerprint_settings(self) -> Any:
        # The order of the new fields shapes the rows, and the hash of a mapping ignores it.
        return [*super().fingerprint_settings(), self.config.writes]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.map.field_edits import write_edited_rows

        write_edited_rows(task, self, piece, self.config)


class _RowMakingStep(_MapStep):
    """The base of the maps that can make several rows from one."""

    facts_type = MapFacts
    makes_new_rows = True
    new_rows_name = "rows"
    new_rows_share_id = True
    key_suffix_pattern = CHILD_SUFFIX_PATTERN
    added_columns = (Column("_document", "The key of the document that it was made from", is_in_examples=False),)


class ChunkStep(_RowMakingStep):
    """Splits each document into chunks, which keep its fields and its split."""

    new_rows_name = "chunks"
    config: Chunk

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: Chunk) -> None:
        super().__init__(recipe_file, name, rows)
        self.config = config

    def _tokenizer(self, context: StepContext) -> Tokenizer | None:
        name = self.config.tokenizer
        if name is None:
            return None
        try:
            return context.memoize(("tokenizer", name), lambda: load_tokenizer(self.recipe_file.locate_model(name)))
        except UserError as error:
            raise self.error(str(error), *self.place, self.config.name, "tokenizer") from None

    def external_inputs(self, context: StepContext) -> Any:
        tokenizer = self._tokenizer(context)
        return hash_name(tokenizer.to_str()) if tokenizer else None

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return {f"the tokenizer of {self.stage}": self.external_inputs(context)}

    def _splitter(self, context: StepContext) -> Splitter:
        from dj_assets.stages.map.chunks import make_splitter

        tokenizer = self._tokenizer(context)
        return context.memoize_for_step(("splitter", self), lambda: make_splitter(self.config, tokenizer))

    def likely_rows(self, context: StepContext, rows: pa.RecordBatch) -> pa.RecordBatch:
        from dj_assets.stages.map.chunks import split_rows

        return split_rows(self._splitter(context), rows)

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.map.chunks import write_chunks

        write_chunks(task, self, piece, self._splitter(task.context))


class FunctionStep(_RowMakingStep):
    """Calls a function of yours, which gives a row, several rows or none for each row."""

    version = 2
    asset_kinds = ("python",)
    config: UserFunction

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: UserFunction) -> None:
        super().__init__(recipe_file, name, rows)
        self.config = config
        self.postconditions = (UniqueKeysStep(recipe_file, name, self),)

    @property
    def runs_torch(self) -> bool:
        return self.config.uses_compute

    def fingerprint_settings(self) -> Any:
        return self.config.identity()

    def external_inputs(self, context: StepContext) -> Any:
        return self.config.file_hashes(self.recipe_file)

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        return self.config.named_inputs(self.recipe_file)

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.map.function import write_mapped_rows

        write_mapped_rows(task, self, piece, self.config)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        if any(result.rejected for result in results) and not any(result.rows for result in results):
            return [f"{self.name}: {self.config.name} returned nothing for every row. Does it lack a return statement?"]
        return []


class UniqueKeysStep(DatasetStep):
    """Fails if a map has given a new row the key of another, as it does if the source has the ids `a` and `a-m0`."""

    stage = "unique_keys"

    def fingerprint_inputs(self, context: StepContext) -> list[str]:
        return [result.table().digest for result in self._results_at_risk(context)]

    def _results_at_risk(self, context: StepContext) -> list[Result]:
        results = [result for result in context.results.require_all(self.upstream).values() if result.rows]
        facts = [result.facts_as(MapFacts) for result in results]
        is_at_risk = any(each["children"] for each in facts) and any(each["lookalikes"] for each in facts)
        return results if is_at_risk else []

    def compute(self, task: TaskContext) -> None:
        from dj_assets.columnar.arrays import copy_batch, to_frame

        tables = [result.table() for result in self._results_at_risk(task.context)]
        frames = (to_frame(copy_batch(batch)) for table in tables for batch in task.read(table, "_key"))
        for chunk in task.sort(frames, ["_key"]):
            keys = chunk["_key"]
            for key in keys.filter(keys == keys.shift()):
                cause = f'this gives a new row the key "{key}", which another row has from its id.'
                advice = "Return a list for every row, also where it has one item, so that all get new keys."
                raise self.error(f"{cause} {advice}", *self.upstream.place)
