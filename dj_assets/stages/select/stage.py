"""The stage of a `select` step."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.stages.base import BuildContext, FieldUse, Setting, Stage
from dj_assets.stages.select.config import SelectConfig
from dj_assets.stages.select.step import SelectMergeStep, SelectStep, SelectSummaryStep


class SelectStage(Stage[SelectConfig]):
    key = "select"
    in_steps = True
    only_in_steps = True
    asset_suffixes = ("_summary", "_merge")
    setting = Setting(SelectConfig | None, "Keeps the best rows by a field, or a sample, out of the whole dataset.")

    def field_uses(self) -> Iterator[FieldUse]:
        if self.config.by:
            yield FieldUse(self.config.by, (self.key, "by"))
        for name in self.config.per:
            yield FieldUse(name, (self.key, "per"))

    def build(self, context: BuildContext) -> Step:
        summary = SelectSummaryStep(context.recipe_file, context.dataset, context.rows, self.config)
        merge = SelectMergeStep(context.recipe_file, context.dataset, summary)
        return SelectStep(context.recipe_file, context.dataset, context.rows, merge)
