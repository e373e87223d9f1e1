"""Adds up what the tasks of a run have done in each step, and what has failed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from dj_assets.engine.head_start import FinishedStep
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.replies import Usage
from dj_assets.engine.runner import ERRORS_SHOWN, IncompleteStep
from dj_assets.engine.step import PieceStep, Step
from dj_assets.slurm.messages import StepReport, TaskReport, unit_name
from dj_resources.errors import UserError


@dataclass
class _Failure:
    """One cause, and the tasks of a step that failed for it."""

    first_log: str | None
    task_count: int = 0


@dataclass
class _StepAccount:
    reports: list[StepReport] = field(default_factory=list)
    failures: dict[str, _Failure] = field(default_factory=dict)


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._accounts: dict[str, _StepAccount] = defaultdict(_StepAccount)
        self.failed: dict[Step, set[int]] = {}
        """The partitions in which each step has failed."""
        self.spent: dict[str, Usage] = {}
        """What the run has spent on each model that has a budget."""

    def add_report(self, report: TaskReport) -> None:
        """Count the work of a task that will not run again."""
        for name, step_report in report.steps.items():
            self._accounts[name].reports.append(step_report)
        for model, usage in report.spent.items():
            self.spent[model] = max(usage, self.spent.get(model, Usage()))

    def add_failure(self, step: Step, partitions: Iterable[int], message: str, log: str | None) -> bool:
        """Return whether this is the step's first failure with this message."""
        self.failed.setdefault(step, set()).update(partitions)
        failure = self._accounts[str(step)].failures.setdefault(message, _Failure(log))
        failure.task_count += 1
        return failure.task_count == 1

    def work_of(self, step: Step) -> FinishedStep:
        """Return a step's fresh results, which of them the tasks computed, and the time from the first to the last."""
        reports = self._accounts[str(step)].reports
        results = {unit: result for unit, result in self._plan.results(step).items() if result}
        were_stale = {name for report in reports for name in report.stale}
        computed = {unit for unit in results if unit_name(unit) in were_stale}
        warnings = list(dict.fromkeys(warning for report in reports for warning in report.warnings))
        if self._plan.is_fresh(step):
            warnings += step.warnings(self._plan.context(step), list(results.values()))
        usage = Usage.total([Usage(), *(report.usage for report in reports)]) if step.models else None
        started_at = min((report.started_at for report in reports), default=0.0)
        ended_at = max((report.ended_at for report in reports), default=0.0)
        return FinishedStep.of(self._plan, step, StepOutcome(results, computed, warnings, usage), ended_at - started_at)

    def error_of(self, step: Step) -> UserError:
        """Return the error of a step that is still stale, as the runner would raise it."""
        message = self._describe_failures(step) or f"{step} waits for a step that has failed."
        if not isinstance(step, PieceStep):
            return UserError(message)
        failed_partitions = self.failed.get(step, set())
        stale_pieces = [unit for unit, result in self._plan.results(step).items() if unit and result is None]
        broken = [piece for piece in stale_pieces if piece.partition in failed_partitions]
        return IncompleteStep(message, self.work_of(step).outcome, broken)

    def _describe_failures(self, step: Step) -> str:
        failures = list(self._accounts[str(step)].failures.items())
        lines = []
        for message, failure in failures[:ERRORS_SHOWN]:
            lines.append(message)
            others = f" ({failure.task_count:,} tasks failed in this way)" if failure.task_count > 1 else ""
            if failure.first_log:
                lines.append(f"  Log: {failure.first_log}{others}")
        if len(failures) > ERRORS_SHOWN:
            lines.append(f"{step} failed in {len(failures) - ERRORS_SHOWN:,} more ways, which the logs give.")
        return "\n".join(lines)
