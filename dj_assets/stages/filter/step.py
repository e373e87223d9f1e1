from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.step import PieceStep
from dj_assets.filters.field import FieldFilter
from dj_assets.recipe import RecipeFile
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_assets.stages.filter.passes import Pass, passes_of
from dj_assets.store.records import record_path

if TYPE_CHECKING:
    from dj_assets.engine.pieces import Piece
    from dj_assets.engine.plan import Plan
    from dj_assets.engine.task import TaskContext
    from dj_assets.store.records import Result


class FilterStep(PieceStep):
    """Runs the cleaners and filters in order. A dropped row is kept aside with the rule and the value that failed."""

    stage = "filter"
    sections = ("filter",)

    def __init__(self, file: RecipeFile, name: str, rows: PieceStep) -> None:
        super().__init__(file, name, rows)
        self.models = tuple(getattr(rule, setting) for rule in self.dataset.filter for setting in rule.asks)

    @property
    def runs_torch(self) -> bool:
        return super().runs_torch or any(rule.models for rule in self.dataset.filter)

    def settings(self) -> Any:
        return [(rule.name, rule.version, rule.dump()) for rule in self.dataset.filter]

    def passes(self, plan: Plan) -> list[Pass]:
        count = len(self.dataset.filter)
        return plan.memoize(("passes", self), lambda: passes_of([BoundRule(plan, self.name, n) for n in range(count)]))

    def supplies(self, plan: Plan) -> Any:
        return [item.identity for each in self.passes(plan) for item in each.items]

    def named_inputs(self, plan: Plan) -> dict[str, Any]:
        items = (item for each in self.passes(plan) for item in each.items)
        return {label: value for item in items for label, value in item.named_inputs.items()}

    def prepare(self, task: TaskContext, pieces: Sequence[Piece]) -> None:
        for item in (item for each in self.passes(task.plan) for item in each.items):
            item.progress = task.progress

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.filter.run import run_rules

        source = task.plan.require_result(self.upstream, piece).table()
        run_rules(task, self.passes(task.plan), source, self.text_batches(task, piece))

    def side_records(self, plan: Plan, unit: Piece | None) -> list[str]:
        above = plan.result(self.upstream, unit)
        return [record_path(*each.address(above.table())) for each in self.passes(plan)] if above else []

    def warnings(self, plan: Plan, results: list[Result]) -> list[str]:
        counts = sum((Counter(result.facts) for result in results), Counter[str]())
        rows, found = sum(result.rows + result.rejected for result in results), []
        for index, rule in enumerate(self.dataset.filter if rows else ()):
            if isinstance(rule, FieldFilter) and not counts[f"with field/{index}"]:
                found.append(f'{rule.name} reads the field "{rule.field}", which no row has.')
            elif counts[f"dropped/{index}"] == rows:
                found.append(f"{rule.name} dropped every row. See: {self.show_command} --rejected")
            if unspaced := counts[f"unspaced/{index}"]:
                found.append(
                    f"{rule.name} splits at spaces, and dropped {unspaced:,} row{'s' * (unspaced > 1)} in scripts that"
                    " have none. To judge those fairly, set split: auto (for Data-Juicer, tokenization: true)."
                )
        return [f"{self.name}: {warning}" for warning in found]
