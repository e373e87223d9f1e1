"""The stage of a dataset's `filter`."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.filters import Rule
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.on_field import aimed_field
from dj_assets.rows.schema import PAIR_COLUMNS, RowSchema
from dj_assets.rules.config import FilterSetting
from dj_assets.stages.base import BuildContext, FieldUse, ModelReference, Need, Setting, Stage, needs_text
from dj_assets.stages.filter.step import FilterStep


class FilterStage(Stage[tuple[Rule, ...]]):
    key = "filter"
    in_steps = True
    setting = Setting(
        FilterSetting,
        "Cleaners and filters, in order. Each is `name` or `name: {settings}`; your own is named `module:name`."
        " The name of a list under `filters` stands for its rules.",
        default=(),
    )

    def needs(self) -> Iterator[Need]:
        yield needs_text(self.key)
        for index, rule in enumerate(self.config):
            if rule.needs_pairs:
                message = f"{rule.name} checks QA pairs. Put it in a dataset with qa."
                yield Need(message, (self.key, index), columns=PAIR_COLUMNS)

    def gives(self, rows: RowSchema) -> RowSchema:
        return rows.as_text()

    def field_uses(self) -> Iterator[FieldUse]:
        for index, rule in enumerate(self.config):
            if field := aimed_field(rule):
                yield FieldUse(field, (self.key, index, rule.name, "field"))
            # Under a dataset's own key `filter`, such a rule only warns, so that released recipes go on running.
            elif isinstance(rule, FieldFilter) and self.item and not getattr(rule, "keep_missing", False):
                yield FieldUse(rule.field, (self.key, index, rule.name))

    def model_references(self) -> Iterator[ModelReference]:
        for index, rule in enumerate(self.config):
            for setting in rule.asks:
                place = (self.key, index, rule.name, setting)
                yield ModelReference(getattr(rule, setting), place, getattr(rule, "parameters", {}))

    def build(self, context: BuildContext) -> Step:
        return FilterStep(context.recipe_file, context.dataset, context.rows, self.config)
