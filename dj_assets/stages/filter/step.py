"""The step that runs a dataset's cleaners and filters.

Both are *rules*. A filter measures *signals*, such as a row's length, and sets aside the rows that fail, in the table
`rejects`. The step stores one result for each *piece*, a part that the source is cut into.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.image_cache import ImageCache, image_cache_records
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.step import PieceStep, RuleDrops
from dj_assets.filters import Rule
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.lists import leave_room_for_lists
from dj_assets.filters.media import MediaFilter, MediaRule, reads_images
from dj_assets.filters.model_files import torch_models_of
from dj_assets.filters.on_role import describe_rule
from dj_assets.panels.step import PanelStep
from dj_assets.recipe import RecipeFile
from dj_assets.rules.bound_rule import BoundRule, ProgressReporter
from dj_assets.rules.later_work import announce_image_work
from dj_assets.rules.role_counts import role_uses, role_warnings
from dj_assets.stages.filter.counts import FilterFacts, count_key, total_counts
from dj_assets.stages.filter.passes import Pass, group_into_passes
from dj_assets.store.records import Result, record_path
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow

NEARLY_ALL = 0.9
"""A run warns of a rule that drops at least this share of the rows that reach it."""


class FilterStep(PanelStep, ExplainingStep):
    """Runs the cleaners and filters in order. A dropped row is kept aside with the rule and the value that failed."""

    stage = "filter"
    facts_type = FilterFacts
    recipe_keys = ("filter",)
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, rules: Sequence[Rule]) -> None:
        super().__init__(recipe_file, name, rows)
        self.rules = rules
        # A rule's `asks` lists its settings that name a language model, and its `models` those that name a torch one.
        self.models = tuple(getattr(rule, setting) for rule in rules for setting in rule.asks)
        self.measures_images = any(map(reads_images, rules))
        announce_image_work(self, rules)

    @property
    def runs_torch(self) -> bool:
        return super().runs_torch or any(map(torch_models_of, self.rules))

    def rule_names(self) -> list[str]:
        return [describe_rule(rule) for rule in self.rules]

    def passes(self, context: StepContext, report_progress: ProgressReporter | None = None) -> list[Pass]:
        """Return the rules, grouped by the table that they store. Those that ask a model report their progress."""

        def bind_rules() -> list[Pass]:
            bound_rules = []
            for index, rule in enumerate(self.rules):
                bound_rules.append(BoundRule(context, self, index, rule, report_progress))
            return group_into_passes(bound_rules)

        return context.memoize(("passes", self, report_progress), bind_rules)

    def _bound_rules(self, context: StepContext) -> list[BoundRule]:
        """A rule that both measures and cleans is in two passes, and so comes twice."""
        return [bound_rule for rule_pass in self.passes(context) for bound_rule in rule_pass.bound_rules]

    def fingerprint_settings(self) -> Any:
        return [(rule.name, rule.version, rule.dump()) for rule in self.rules]

    def external_inputs(self, context: StepContext) -> Any:
        return [bound_rule.identity for bound_rule in self._bound_rules(context)]

    def named_inputs(self, context: StepContext) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for bound_rule in self._bound_rules(context):
            inputs |= bound_rule.named_inputs
        return inputs

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.filter.run import run_rules

        rows = task.context.results.require(self.upstream, piece).table()
        passes = self.passes(task.context, task.report_progress)
        schema = self.input_schema(piece)
        batches = self.batches(task, piece) if schema.is_table else self.text_batches(task, piece)
        batches = with_room_for_texts(task, batches, piece, "filter")
        batches = leave_room_for_lists(batches, self.rules, task.compute)
        run_rules(task, passes, rows, batches, schema, ImageCache(task, self, piece))

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        """Return the records of the stored signals and cleaned rows, which save measuring again for a new threshold."""
        input_result = context.results.find(self.upstream, unit)
        records = image_cache_records(self, unit)
        if input_result is not None:
            records += [record_path(*rule_pass.address(input_result.table())) for rule_pass in self.passes(context)]
        return records

    def drops_by_rule(self, results: Sequence[Result]) -> list[RuleDrops]:
        counts = total_counts(results)
        rows_left = sum(result.rows + result.rejected for result in results)
        drops = []
        for index, rule in enumerate(self.rules):
            dropped = counts[count_key("dropped", index)]
            drops.append(RuleDrops(rule.name, rows_left, dropped))
            rows_left -= dropped
        return drops

    @property
    def reject_columns(self) -> tuple[str, ...]:
        return ("_signal", "_value", "_turn") if role_uses(self.rules) else ("_signal", "_value")

    def present_reject(self, reject: dict[str, Any]) -> dict[str, Any]:
        """Show the signal and its value in one column, as in `chars 2`."""
        others = dict(reject)
        signal_and_value = [others.pop("_signal"), json.loads(others.pop("_value"))]
        return {"_signal": signal_and_value} | super().present_reject(others)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        counts = total_counts(results)
        row_count = sum(result.rows + result.rejected for result in results)
        warnings = list(role_warnings(role_uses(self.rules), counts, row_count, "they pass as they are"))
        warnings += dict.fromkeys(filter(None, (bound_rule.warning for bound_rule in self._bound_rules(context))))
        warnings += self._describe_missing_files(counts, row_count)
        for index, (rule, drops) in enumerate(zip(self.rules, self.drops_by_rule(results), strict=True)):
            _, rows_in, dropped = drops
            if rows_in == 0:
                break
            if isinstance(rule, FieldFilter) and counts[count_key("with field", index)] == 0:
                warnings.append(self._describe_missing_field(context, results, rule))
            elif dropped >= NEARLY_ALL * rows_in:
                warnings.append(self._describe_heavy_loss(context, results, index, drops))
            if unscored := counts[count_key("unscored", index)]:
                warnings.append(
                    f"{rule.name} dropped {unscored:,} of {rows_in:,} pairs because they got no score. If the server"
                    " rejected them and has been changed, delete .work in the output folder to ask for them again."
                )
            if unspaced := counts[count_key("unspaced", index)]:
                noun = "row" if unspaced == 1 else "rows"
                warnings.append(
                    f"{rule.name} splits at spaces, and dropped {unspaced:,} {noun} in scripts that have none."
                    " To judge those fairly, set split: auto (for Data-Juicer, tokenization: true)."
                )
        return [f"{self.name}: {warning}" for warning in warnings]

    def _describe_missing_files(self, counts: Mapping[str, int], row_count: int) -> Iterator[str]:
        """Warn once for each kind of media that rows lack, unless the recipe has said what becomes of those."""
        rules_by_lack: dict[tuple[str, int], list[MediaRule]] = defaultdict(list)
        for index, rule in enumerate(self.rules):
            if isinstance(rule, MediaRule) and (count := counts[count_key("without files", index)]):
                rules_by_lack[rule.describe_files(), count].append(rule)
        for (files, count), rules in rules_by_lack.items():
            names = ", ".join(dict.fromkeys(rule.name for rule in rules))
            filters = [rule for rule in rules if isinstance(rule, MediaFilter)]
            if count == row_count:
                yield f"no row has {files} to read, for {names}. See source.media."
            elif filters and not any("keep_missing" in rule.model_fields_set for rule in filters):
                yield (
                    f"{count:,} of {row_count:,} rows lack {files}, and so pass {names}."
                    " Set keep_missing to false to drop them, or to true to keep them without this warning."
                )

    def _describe_missing_field(self, context: StepContext, results: list[Result], rule: FieldFilter) -> str:
        from dj_assets.fields.listing import describe_fields

        tables = [table for result in results for table in result.tables.values()]
        listing = describe_fields(context.output, tables, rule.field, self.source_schema)
        return f'{rule.name} reads the field "{rule.field}", which no row has. {listing}'

    def _describe_heavy_loss(self, context: StepContext, results: list[Result], index: int, drops: RuleDrops) -> str:
        from dj_assets.stages.filter.failed_signals import commonest_failed_signal

        name, rows_in, dropped = drops
        signal = commonest_failed_signal(context.output, results, index, name)
        amount = "every row" if dropped == rows_in else f"{dropped:,} of the {rows_in:,} rows"
        cause = f', most often for the signal "{signal}"' if signal else ""
        command = self.recipe_file.show_command(self.name, rejected=True)
        return f"{name} dropped {amount} that reached it{cause}. See: {command}"

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.filter.report.panel import read_filter_panel

        return read_filter_panel(context, self.passes(context.step_context))

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.filter.explain import explain_filtering

        return explain_filtering(row, self.passes(row.step_context))
