"""The step that has a language model write a text, a field or a turn for each row."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep, QualityMeasure
from dj_assets.generation.step import GeneratingStep
from dj_assets.recipe import RecipeFile
from dj_assets.rows.columns import Column
from dj_assets.stages.generate.config import GenerateConfig
from dj_assets.stages.generate.facts import CHILD_SUFFIX_PATTERN, GenerateFacts
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.task import TaskContext
    from dj_assets.stages.generate.generator import RowGenerator
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class GenerateStep(GeneratingStep):
    """Asks a language model about each row, and keeps its reply as the text, a field or a new turn."""

    stage = "generate"
    facts_type = GenerateFacts

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: GenerateConfig) -> None:
        super().__init__(recipe_file, name, rows, config.model)
        self.config = config
        self.may_retry = config.json_schema is not None and config.retries > 0
        if config.into not in ("text", "messages"):
            self.scored_fields = (config.into,)

    def fingerprint_settings(self) -> Any:
        # The model counts by what it is and not by its name in the recipe. `min_yield` only decides whether to stop.
        # The model sees the order of the schema's properties, which the hash of a mapping ignores.
        return self.config.dump() | {"model": None, "min_yield": None, "schema": json.dumps(self.config.reply_schema)}

    def external_inputs(self, context: StepContext) -> Any:
        return context.models[self.model].identity()

    def generator(self, context: StepContext) -> RowGenerator:
        from dj_assets.stages.generate.generator import RowGenerator

        if self.config.images and not context.models[self.model].takes_images:
            message = f'the backend of "{self.model}" does not set takes_images, so its model would not see them.'
            raise self.error(message, *self.place, "images")
        return RowGenerator(self.config, context.replies(self.model), context.compute)

    def text_batches(self, task: TaskContext, piece: Piece) -> Iterator[pa.RecordBatch]:
        import polars as pl

        from dj_assets.engine.row_locations import locate_in_batch
        from dj_assets.rows.chats import first_with_chat_field

        into = self.config.into
        for batch in super().text_batches(task, piece):
            may_clash = "_chat" in batch.schema.names and not self.config.adds_turn
            index = first_with_chat_field(pl.Series(batch["_chat"]), into) if may_clash else None
            if index is not None:
                location = locate_in_batch(task.context, self, piece, batch, index)
                cause = f'{location} is a conversation, whose "{into}" comes from its messages.'
                advice = "To add a turn, write into: messages. To edit one, choose another name, and use it in a map."
                raise self.error(f"{cause} {advice}", *self.place, "into")
            yield batch

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.generate.tables import GeneratedRowWriter

        parent_table = task.context.results.require(*self.input_of(piece)).table()
        GeneratedRowWriter(task, self.generator(task.context), parent_table).write(self.text_batches(task, piece))

    def measure_quality(self, results: Sequence[Result]) -> QualityMeasure:
        usable = sum(result.facts_as(GenerateFacts)["usable"] for result in results)
        unusable = sum(result.facts_as(GenerateFacts)["unusable"] for result in results)
        share = usable / (usable + unusable) if unusable else 1.0
        finding = f"{share:.1%} of the replies to {self.stage} were usable"
        return QualityMeasure(share, finding, {"usable": usable, "unusable": unusable})

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        warnings = []
        if count := sum(result.rejected for result in results):
            rows = "1 row" if count == 1 else f"{count:,} rows"
            command = self.recipe_file.show_command(self.name, self.stage, rejected=True)
            warnings.append(f"{self.stage} set aside {rows}. See: {command}")
        if count := sum(result.facts_as(GenerateFacts)["cut_off"] for result in results):
            replies = f"1 reply to {self.stage} was" if count == 1 else f"{count:,} replies to {self.stage} were"
            warnings.append(f"{replies} cut off. Ask for less, or raise max_tokens, which asks about every row again.")
        return [f"{self.name}: {warning}" for warning in warnings]

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.generate.explain import explain_generated

        return explain_generated(row, self.config)


class GenerateRowsStep(GenerateStep):
    """Has a language model make several rows from each, which keep its fields and its split."""

    makes_new_rows = True
    new_rows_name = "generated rows"
    new_rows_share_id = True
    key_suffix_pattern = CHILD_SUFFIX_PATTERN
    added_columns = (Column("_document", "The key of the document that it was made from", is_in_examples=False),)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: GenerateConfig) -> None:
        super().__init__(recipe_file, name, rows, config)
        self.rows_per_input = config.samples
