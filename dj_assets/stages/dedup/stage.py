"""The stage of a dataset's `dedup`."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.rows.schema import RowKind, RowSchema
from dj_assets.settings import RecipeError
from dj_assets.stages.base import BuildContext, DatasetReference, Need, Setting, Stage, ValidationContext, needs_text
from dj_assets.stages.dedup.config import DedupConfig, DedupSetting
from dj_assets.stages.dedup.step import DedupAgainstStep, DedupMergeStep, DedupStep, DedupSummaryStep


class DedupStage(Stage[DedupConfig]):
    key = "dedup"
    in_steps = True
    asset_suffixes = ("_summary", "_merge")
    setting = Setting(DedupSetting, "Drops duplicates, by a method that is written `name` or `name: {settings}`.")

    @property
    def _against(self) -> list[str]:
        return list(dict.fromkeys(self.config.against))

    def needs(self) -> list[Need]:
        return [needs_text(self.key)]

    def gives(self, rows: RowSchema) -> RowSchema:
        return rows.as_text()

    def dataset_references(self) -> list[DatasetReference]:
        return [DatasetReference(other, (self.key,)) for other in self._against]

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        for other in self._against:
            if context.kept_rows[other].kind is not RowKind.TEXT:
                yield RecipeError(f'"{other}" has no text to compare with. Remove it from against.', self.key)

    def build(self, context: BuildContext) -> Step:
        recipe_file = context.recipe_file
        name = context.dataset
        summary = DedupSummaryStep(recipe_file, name, context.rows, self.config)
        against = [DedupAgainstStep(recipe_file, name, context.kept[other], self.config) for other in self._against]
        merge = DedupMergeStep(recipe_file, name, summary, against)
        return DedupStep(recipe_file, name, context.rows, merge)
