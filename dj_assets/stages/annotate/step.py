"""The step that adds scores to the rows as fields.

A *scorer* is the filter or the user's function that gives one field's values. Each scorer's values for a *piece*, a
part that the source is cut into, are stored by themselves, so that adding or changing one field scores no other again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.image_cache import image_cache_records
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.step import PieceStep
from dj_assets.filters import BatchFilter
from dj_assets.filters.media import MediaRule, reads_images
from dj_assets.filters.model_files import torch_models_of
from dj_assets.filters.on_role import name_with_roles
from dj_assets.functions.config import UserFunction
from dj_assets.panels.step import PanelStep
from dj_assets.recipe import RecipeFile
from dj_assets.rules.bound_rule import BoundRule, ProgressReporter
from dj_assets.rules.later_work import announce_image_work
from dj_assets.rules.role_counts import RoleUse, role_uses, role_warnings
from dj_assets.stages.annotate.config import Scorer, roles_read_by, without_files_key
from dj_assets.store.records import Result
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class AnnotateStep(PanelStep, ExplainingStep):
    """Scores each row, and keeps the scores as fields. It drops nothing, and copies no text.

    Beside `rows`, its result has a table `values/<field>` for each field, with each row's `value` as JSON. Its
    facts are the counts of `rules/role_counts.py` and of `without_files_key`.
    """

    stage = "annotate"
    facts_type = dict[str, int]
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, scorers: Mapping[str, Scorer]) -> None:
        super().__init__(recipe_file, name, rows)
        self.scorers = scorers
        self.scored_fields = tuple(scorers)
        self.filters = {field: scorer for field, scorer in scorers.items() if isinstance(scorer, BatchFilter)}
        self.functions = {field: scorer for field, scorer in scorers.items() if isinstance(scorer, UserFunction)}
        self.models = tuple(getattr(rule, setting) for rule in self.filters.values() for setting in rule.asks)
        self.measures_images = any(map(reads_images, self.filters.values()))
        announce_image_work(self, self.filters.values())
        self.role_uses = role_uses(self.filters.values())
        self.role_uses += [RoleUse(each.name, each.aimed_roles) for each in self.functions.values() if each.aimed_roles]

    @property
    def runs_torch(self) -> bool:
        has_torch_filter = any(map(torch_models_of, self.filters.values()))
        return super().runs_torch or has_torch_filter or any(each.uses_compute for each in self.functions.values())

    def rule_names(self) -> list[str]:
        return [f"{field}: {description}" for field, description in self._describe_scorers().items()]

    def _describe_scorers(self) -> dict[str, str]:
        return {field: name_with_roles(scorer.name, roles_read_by(scorer)) for field, scorer in self.scorers.items()}

    def bound_filters(
        self, context: StepContext, report_progress: ProgressReporter | None = None
    ) -> dict[str, BoundRule]:
        def bind() -> dict[str, BoundRule]:
            return {
                field: BoundRule(context, self, index, rule, report_progress, key=field)
                for index, (field, rule) in enumerate(self.filters.items())
            }

        return context.memoize(("bound filters", self, report_progress), bind)

    def fingerprint_settings(self) -> Any:
        settings = {field: [rule.name, rule.version, rule.dump()] for field, rule in self.filters.items()}
        settings |= {field: function.identity() for field, function in self.functions.items()}
        return [list(self.scorers), settings]

    def external_inputs(self, context: StepContext) -> dict[str, Any]:
        """Return all that each field's values depend on besides the rows."""

        def identify() -> dict[str, Any]:
            identities = {field: bound_filter.identity for field, bound_filter in self.bound_filters(context).items()}
            for field, function in self.functions.items():
                identities[field] = [function.identity(), function.file_hashes(self.recipe_file)]
            return {field: [self.version, identity] for field, identity in identities.items()}

        return context.memoize(("scorer identities", self), identify)

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for function in self.functions.values():
            inputs |= function.named_inputs(self.recipe_file)
        for bound_filter in self.bound_filters(context).values():
            inputs |= bound_filter.named_inputs
        return inputs

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.annotate.addresses import value_addresses
        from dj_assets.stages.annotate.scoring import PieceScoring

        input_rows = task.context.results.require(self.upstream, piece).table()
        addresses = value_addresses(task, input_rows, self.scorers, self.external_inputs(task.context))
        filters = self.bound_filters(task.context, task.report_progress)
        PieceScoring(task, self, piece, addresses, self.role_uses).write(filters, self.functions)

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        return image_cache_records(self, unit)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        counts = sum((Counter(result.facts_as(dict[str, int])) for result in results), Counter[str]())
        row_count = sum(result.rows for result in results)
        about_roles = role_warnings(self.role_uses, counts, row_count, "they get no value")
        warnings = [f"{self.name}: {warning}" for warning in about_roles]
        for field, rule in self.filters.items():
            if isinstance(rule, MediaRule) and row_count and counts[without_files_key(field)] == row_count:
                warnings.append(f'{self.name}: no row has {rule.describe_files()} for "{field}". See source.media.')
            if thresholds := rule.model_fields_set & rule.thresholds():
                warnings.append(
                    f'{self.name}: annotate drops nothing, so {min(thresholds)} has no effect on "{field}".'
                    " To drop rows, test the field in a later filter step."
                )
        return warnings

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.annotate.report import read_annotate_panel

        return read_annotate_panel(context, self._describe_scorers())

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.annotate.explain import explain_annotation

        return explain_annotation(row, list(self.scorers))
