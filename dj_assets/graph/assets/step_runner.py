"""Runs steps inside one op of a Dagster run, and reports to Dagster what came of each.

A step is the work of one asset. A `PieceStep` has a result for each piece of the source, and so has partitions. A
`DatasetStep` has one result. To *catch up on* a step is to run it from an op that is not its own.

An argument called `keys` holds Dagster's partition keys, and None stands for all partitions.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import dagster as dg

from dj_assets.engine.head_start import HeadStart
from dj_assets.engine.pieces import Partitions
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.reasons import why_computed
from dj_assets.engine.runner import IncompleteStep, has_ready_work, run_step
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.graph.assets.checks import asset_check_result, checks_of_step, report_check_without_run
from dj_assets.graph.compat.runs import set_partition_in_memory
from dj_assets.graph.compat.tags import PARTITION_TAG
from dj_assets.graph.resources import get_plan, get_progress
from dj_assets.graph.run_tags import ALL_PARTITIONS_TAG, is_unattended
from dj_assets.graph.staleness.materialization_reporter import CompletedWork, MaterializationReporter
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.publish.checks import blocked_error, evaluate_checks
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.step import PublishStep
from dj_resources.control_codes import printable_lines
from dj_resources.errors import UserError

StepError = UserError | OSError
"""An error that is shown as a message. Any other is a bug, and keeps its traceback."""


@dataclass
class _RunHistory:
    """What the ops of one run have done so far, as far as they share this process."""

    started: set[Step] = field(default_factory=set)
    failures: dict[Step, StepError] = field(default_factory=dict)


class StepRunner:
    """Runs steps with the resources of one op: the step of the op's own asset, or others that it catches up on."""

    def __init__(self, context: dg.OpExecutionContext, graph: RecipeGraph) -> None:
        self.context = context
        self.graph = graph
        self.plan = get_plan(context, graph)
        self.reporter = MaterializationReporter(graph, self.plan, context.instance, context)
        self.check_results: dict[Step, list[dg.AssetCheckResult]] = {}
        """The results of the checks that were evaluated before each publish, until they are reported."""
        self._progress = get_progress(context, graph)
        self._history = self.plan.memo.get(_RunHistory, _RunHistory)
        self._head_start: HeadStart | None = self.plan.memo.get(HeadStart, lambda: None)

    def run(self, step: Step, keys: Collection[str] | None = None) -> None:
        """Bring a step up to date in these partitions or in all, and report its materializations."""
        partitions = self.graph.partitions.to_engine(step, keys)
        try:
            if keys is None:
                self._register_partitions(step)
            self._make_checks(step)
            reason = self._reason_to_compute(step)
        except Exception as error:
            self._progress.failed(step, error)
            raise
        self._history.started.add(step)
        started_at = time.perf_counter()
        try:
            outcome, seconds = self._compute(step, partitions)
        except IncompleteStep as error:
            self.reporter.report_work(step, keys, CompletedWork(error.outcome, time.perf_counter() - started_at))
            self.reporter.report_failed(step, {self.graph.partitions.key_of(step, piece) for piece in error.broken})
            raise
        except UserError:
            if keys is None:  # In a run that names its partitions, Dagster shows them as failed by itself.
                self._report_stale_partitions_as_failed(step)
            raise
        self.reporter.report_work(step, keys, CompletedWork(outcome, seconds, reason))
        self._log_outcome(step, outcome)

    def _compute(self, step: Step, partitions: Partitions | None) -> tuple[StepOutcome, float]:
        """Return what came of the step, and how many seconds it took."""
        self.plan.invalidate()
        finished = self._head_start.take(step) if self._head_start else None
        if finished:
            self.plan.adopt(step, finished.outcome.results, finished.fingerprints)
            return finished.outcome, finished.seconds
        started_at = time.perf_counter()
        outcome = run_step(self.plan, step, partitions, self._progress)
        return outcome, time.perf_counter() - started_at

    def catch_up(self, steps: Iterable[Step], keys: Collection[str] | None = None) -> list[StepError]:
        """Do all that can be done of steps that are not the op's own asset, and return the errors.

        A step that has failed earlier in this run is not tried again, but its error is returned again.
        """
        failures = self._history.failures
        errors = []
        for step in steps:
            if step not in failures:
                self._try_to_run(step, keys)
            for result in self.check_results.pop(step, ()):
                report_check_without_run(self.context.instance, self.graph.names.step_key(step), result)
            if step in failures:
                errors.append(failures[step])
        return errors

    def has_started(self, step: Step) -> bool:
        """Return whether any op in this process has started the step in this run, whatever came of it."""
        return step in self._history.started

    def names_with_head_start(self) -> set[str]:
        """Return the datasets and blends with a step that may have been computed ahead of its op."""
        head_start = self._head_start
        return {step.name for step in self.graph.steps if head_start and head_start.has_step(step)}

    def _try_to_run(self, step: Step, keys: Collection[str] | None) -> None:
        """Run a step if it has work that can be done, and record its error if it fails."""
        try:
            if has_ready_work(self.plan, step, self.graph.partitions.to_engine(step, keys)):
                self.run(step, keys)
        except IncompleteStep as error:
            if error.broken:  # Otherwise it only waits for an earlier step.
                self._history.failures[step] = error
        except (UserError, OSError) as error:
            self._history.failures[step] = error
            if isinstance(step, DatasetStep):
                self.reporter.report_failed(step, [None])

    def _register_partitions(self, step: Step) -> None:
        partitions = self.graph.partitions
        scheme = partitions.scheme(step)
        if scheme is None:
            return
        removed_keys = partitions.register(self.context.instance, self.plan, scheme)
        run = self.context.run
        if ALL_PARTITIONS_TAG in run.tags and run.tags.get(PARTITION_TAG) in removed_keys:
            # Dagster starts the run's remaining ops only if the partition that it names still exists.
            set_partition_in_memory(run, partitions.any_key(self.context.instance, scheme), {})

    def _make_checks(self, step: Step) -> None:
        """Evaluate the checks that come before a publish, and raise if a blocking one fails."""
        evaluated = evaluate_checks(self.plan, checks_of_step(self.graph, step), is_unattended(self.context.run))
        self.check_results[step] = [asset_check_result(check, result) for check, result in evaluated]
        blocking_failures = [(check, result) for check, result in evaluated if check.blocks and not result.passed]
        if blocking_failures:
            raise blocked_error(blocking_failures)

    def _reason_to_compute(self, step: Step) -> str:
        """Return why an unpartitioned step is about to be computed, or else an empty string.

        It has to be asked beforehand, because a publish replaces the earlier state that the reason is worked out from.
        """
        if not isinstance(step, DatasetStep) or not self.plan.fingerprint(step):
            return ""
        was_stale = self._head_start is not None and self._head_start.has_step(step)
        return why_computed(self.plan, step) if was_stale or not self.plan.result(step) else ""

    def _report_stale_partitions_as_failed(self, step: Step) -> None:
        if not isinstance(step, PieceStep):
            return
        try:
            self.reporter.report_failed(step, self.reporter.read_state(step).stale)
        except (UserError, OSError) as error:
            self.context.log.warning(f"Which partitions of {step} have failed cannot be told. {error}")

    def _log_outcome(self, step: Step, outcome: StepOutcome) -> None:
        for warning in outcome.warnings:
            self.context.log.warning(warning)
        if isinstance(step, PublishStep) and outcome.computed:
            version = outcome.dataset_result.facts_as(PublishFacts)["version"]
            self.context.log.info(f"Published {self.plan.store.output.locate(version)}.")
        if outcome.usage and outcome.usage.requests:
            self.context.log.info(f"{step} spent {outcome.usage}.")


def as_failure(errors: Iterable[Exception | str]) -> dg.Failure:
    """Return the exception that fails an op with these messages, each given once, and that Dagster does not retry."""
    messages = dict.fromkeys(str(error) for error in errors)
    return dg.Failure(printable_lines("\n".join(messages)), allow_retries=False)
