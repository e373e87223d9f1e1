"""The step that writes each piece's rows as WebDataset shards.

A piece is a part that the source is cut into, and a shard is a tar file of samples.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for, splitter_identity
from dj_assets.engine.step import PieceStep
from dj_assets.recipe import RecipeFile, ShardsConfig
from dj_assets.rows.media import CHAT_FORMS
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.store.records import Result
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class ShardsStep(ExplainingStep):
    """Shares the rows out between the splits, and writes each split as WebDataset tars, named by their content."""

    stage = "shards"
    version = 2
    facts_type = ShardFacts
    recipe_keys = ("shards", "splits")
    asset_kinds = ("webdataset",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: ShardsConfig) -> None:
        super().__init__(recipe_file, name, rows)
        source = self.recipe.source(name)
        self.spec = ShardsSpec(recipe_file, name, config, source.row_schema.is_table, has_ids=bool(source.id))

    def fingerprint_settings(self) -> Any:
        # The dataset's name counts because it is in the shards' paths.
        layout = self.spec.config.dump(
            "max_bytes", "max_samples", "rows_per_sample", "pack", "shuffle_seed", "group_by"
        )
        return [self.name, self.spec.is_table, self.spec.has_ids, layout]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [super().fingerprint_inputs(context, piece), splitter_identity(context, piece)]

    def is_still_valid(self, context: StepContext, result: Result) -> bool:
        """Earlier releases did not count the turns of conversations with media, which decide the sample's class."""
        facts = result.facts_as(ShardFacts)
        return "has_many_turns" in facts or CHAT_FORMS.isdisjoint(facts.get("forms", ()))

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.shards.packing import read_for_packing
        from dj_assets.stages.shards.writing import write_shards

        config = self.spec.config
        batches = self.batches(task, piece)
        if config.group_by:
            batches = with_room_for_texts(task, batches, piece, "shards.group_by")
        elif config.pack:
            batches = read_for_packing(task, task.context.results.require(*self.input_of(piece)).table())
        elif config.shuffle_seed is not None:
            batches = with_room_for_texts(task, batches, piece, "shards.shuffle_seed")
        write_shards(task, self.spec, piece, self.input_schema(piece), batches, splitter_for(self.recipe, piece))

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        omits_media = any(result.facts_as(ShardFacts).get("omits_media") for result in results)
        return [self.omitted_media_warning()] if omits_media else []

    def omitted_media_warning(self) -> str:
        cause = f"shards.{self.spec.joining_setting} joins rows, so their media are left out."
        return f"{self.name}: {cause} If that is meant, set source.media: []"

    def explain_row(self, row: TracedRow) -> Event:
        return self.explain_among(row, [row.result])

    def explain_among(self, row: TracedRow, results: Iterable[Result]) -> Event:
        """Like `explain_row`, given the results whose shards may have the row."""
        from dj_assets.stages.shards.explain import explain_sharding

        return explain_sharding(row, self.spec.config.group_by, () if self.spec.config.pack else results)
