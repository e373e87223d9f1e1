"""The stage of a dataset's `filter`."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.filters import BatchCleaner, Rule
from dj_assets.filters.field import FieldCondition, FieldFilter
from dj_assets.filters.media import MediaRule
from dj_assets.filters.on_field import aimed_field, text_column_of
from dj_assets.rows.schema import PAIR_COLUMNS, RowSchema
from dj_assets.rules.config import FilterSetting, find_missing_library
from dj_assets.settings import RecipeError
from dj_assets.stages.base import (
    BuildContext,
    FieldUse,
    ModelReference,
    Need,
    Setting,
    Stage,
    ValidationContext,
    needs_text,
    unknown_column_message,
)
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
        yield needs_text(self.key, or_table=True)
        for index, rule in enumerate(self.config):
            if rule.needs_pairs:
                message = f"{rule.name} checks QA pairs. Put it in a dataset with qa."
                yield Need(message, (self.key, index), columns=PAIR_COLUMNS)

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        rows = context.rows
        if not rows.is_table:
            for index, rule in enumerate(self.config):
                yield from find_missing_library(rule, self.key, index)
            return
        checked_fields = {use.name for use in self.field_uses()}
        for index, rule in enumerate(self.config):
            place = (self.key, index, rule.name)
            field = rule.field if isinstance(rule, FieldFilter) else text_column_of(rule)
            if isinstance(rule, MediaRule):
                yield RecipeError(f"{rule.name} reads media, and a table has none. Remove it.", *place)
            elif isinstance(rule, BatchCleaner):
                yield RecipeError(f"{rule.name} rewrites text, and a table has none. Remove it.", *place)
            elif field is None:
                advice = "Give it a column under its setting field, or use the filter called field."
                yield RecipeError(f"{rule.name} works on text, and a table has none. {advice}", *place)
            elif field not in checked_fields and not rows.may_have_field(field):
                yield RecipeError(unknown_column_message(field, rows), *place)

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
        rules = self.config
        if context.rows.source_schema.is_table:
            rules = tuple(rule.for_table() if isinstance(rule, FieldCondition) else rule for rule in rules)
        return FilterStep(context.recipe_file, context.dataset, context.rows, rules)
