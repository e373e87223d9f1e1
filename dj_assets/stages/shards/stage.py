"""The stage that writes a dataset's shards. The dataset's `shards` has its settings."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.recipe import ShardsConfig
from dj_assets.rows.columns import LOSS_MASK
from dj_assets.rows.schema import ALL_KINDS, TABLE_KINDS, RowKind
from dj_assets.settings import RecipeError
from dj_assets.stages.base import BuildContext, FieldUse, Need, Phase, Stage, ValidationContext
from dj_assets.stages.shards.chat_packs.steps import PackedShardsStep, PackLeftoversStep, PackStep
from dj_assets.stages.shards.mixing.dataset.steps import SharePlanStep, ShuffledShardsStep, ShuffleStep
from dj_assets.stages.shards.mixing.neighbours.steps import BundledShardsStep, BundlePlanStep, SplitStep
from dj_assets.stages.shards.spec import PACK_NEEDS_TOKENS
from dj_assets.stages.shards.step import ShardsStep


class ShardsStage(Stage[ShardsConfig]):
    key = "shards"
    phase = Phase.PACKAGE

    def needs(self) -> Iterator[Need]:
        message = "categories reach the shards as ids. Add vocabulary: {}"
        yield Need(message, (), kinds=ALL_KINDS - {RowKind.CATEGORY_TABLE})
        if self.config.pack:
            message = "pack joins sequences of tokens, and a table has none. Remove it."
            yield Need(message, (self.key, "pack"), kinds=ALL_KINDS - TABLE_KINDS)
            yield Need(PACK_NEEDS_TOKENS, (self.key, "pack"), array="tokens")

    def field_uses(self) -> Iterator[FieldUse]:
        if self.config.group_by:
            yield FieldUse(self.config.group_by, (self.key, "group_by"))

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        field = self.config.group_by
        if field in context.rows.column_names and field != context.rows.label:
            cause = f'"{field}" is one of the table\'s features, whose values a vocabulary replaces.'
            advice = "Group by the label, or by a column that is only in source.keep_fields."
            yield RecipeError(f"{cause} {advice}", self.key, "group_by")

    def build(self, context: BuildContext) -> Step:
        unmixed = self._unmixed_step(context)
        if self.config.mix == "dataset":
            return ShuffledShardsStep(unmixed, SharePlanStep(ShuffleStep(unmixed)))
        if self.config.mix == "neighbours":
            return BundledShardsStep(unmixed, BundlePlanStep(SplitStep(unmixed)))
        return unmixed

    def _unmixed_step(self, context: BuildContext) -> ShardsStep:
        if self.config.pack and LOSS_MASK in context.rows.added_columns:
            packs = PackStep(context.recipe_file, context.dataset, context.rows, self.config)
            return PackedShardsStep(packs, PackLeftoversStep(packs), self.config)
        return ShardsStep(context.recipe_file, context.dataset, context.rows, self.config)
