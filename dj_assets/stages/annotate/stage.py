"""The stage of an `annotate` step."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.filters import RULES, BatchFilter, Rule
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.media import MediaFilter
from dj_assets.rows.schema import PAIR_COLUMNS, RowSchema
from dj_assets.rules.config import find_missing_library
from dj_assets.settings import RecipeError
from dj_assets.stages.annotate.config import AnnotateSetting, Scorer, field_read_by, roles_read_by
from dj_assets.stages.annotate.step import AnnotateStep
from dj_assets.stages.base import (
    BuildContext,
    FieldUse,
    ModelReference,
    Need,
    Setting,
    Stage,
    ValidationContext,
    needs_text,
)


class AnnotateStage(Stage[dict[str, Scorer]]):
    key = "annotate"
    in_steps = True
    only_in_steps = True
    setting = Setting(
        AnnotateSetting,
        "Adds fields, and drops nothing. Under each field's name is a filter, whose signals it gets, or your own"
        " `module:name`.",
    )

    @property
    def _rules(self) -> dict[str, Rule]:
        return {field: scorer for field, scorer in self.config.items() if isinstance(scorer, Rule)}

    def needs(self) -> Iterator[Need]:
        yield needs_text(self.key)
        for field, rule in self._rules.items():
            if rule.needs_pairs:
                yield Need(f"{rule.name} checks QA pairs. Put it after qa.", (self.key, field), columns=PAIR_COLUMNS)

    def gives(self, rows: RowSchema) -> RowSchema:
        fields = rows.fields.adding(self.config)
        for field, scorer in self.config.items():
            # With a role, the field may also have a member for each answer of a preference row.
            is_open = roles_read_by(scorer) or (isinstance(scorer, MediaFilter) and scorer.combine == "list")
            if scorer.name in RULES and isinstance(scorer, BatchFilter) and not is_open:
                fields = fields.adding_closed(field, scorer.several_signals)
        return rows.as_text().with_fields(fields)

    def field_uses(self) -> Iterator[FieldUse]:
        for field, scorer in self.config.items():
            if name := scorer.field if isinstance(scorer, FieldFilter) else field_read_by(scorer):
                yield FieldUse(name, (self.key, field, scorer.name))

    def annotated_fields(self) -> list[str]:
        return list(self.config)

    def model_references(self) -> Iterator[ModelReference]:
        for field, rule in self._rules.items():
            for setting in rule.asks:
                place = (self.key, field, rule.name, setting)
                yield ModelReference(getattr(rule, setting), place, getattr(rule, "parameters", {}))

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        for field, rule in self._rules.items():
            yield from find_missing_library(rule, self.key, field)
        for field in self.config:
            if field in context.rows.columns or field == "messages":
                yield RecipeError("this is a part of the row itself. Choose another name.", self.key, field)

    def build(self, context: BuildContext) -> Step:
        return AnnotateStep(context.recipe_file, context.dataset, context.rows, self.config)
