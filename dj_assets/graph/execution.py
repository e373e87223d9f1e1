"""Runs steps inside one op of a Dagster run, and reports what came of each."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.reasons import why_computed
from dj_assets.engine.runner import IncompleteStep, run_step
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.graph.activity import WHOLE, is_unattended
from dj_assets.graph.checks import check_result, report_check
from dj_assets.graph.compat import PARTITION_TAG, pretend_partition
from dj_assets.graph.layout import Layout
from dj_assets.graph.reporting import Reporter, Work
from dj_assets.publish.checks import Check, CheckResult, blocked_error, checks_of, evaluate_checks
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.step import PublishStep
from dj_resources.errors import UserError

RESOURCES = ("storage", "compute", "plan", "progress")


@dataclass
class _SoFar:
    """What the ops of one run that share a process have done."""

    steps: set[Step] = field(default_factory=set)
    failures: dict[Step, UserError | OSError] = field(default_factory=dict)


class Execution:
    """Runs steps with the resources of one op: its own asset's step, or others that it catches up on."""

    def __init__(self, context: dg.OpExecutionContext, layout: Layout) -> None:
        self.context, self.layout = context, layout
        self.plan: Plan = getattr(context.resources, layout.names.scoped("plan"))
        self.progress: Progress = getattr(context.resources, layout.names.scoped("progress"))
        self.reporter = Reporter(layout, self.plan, context.instance, context)
        self.verdicts: dict[Step, list[tuple[Check, CheckResult]]] = {}
        """What the checks found, for each publish that has been tried."""
        self._so_far = self.plan.memo.get(_SoFar, _SoFar)

    def run(self, step: Step, keys: Collection[str] | None = None) -> None:
        """Brings a step up to date in these partitions, or in all."""
        partitions = self.layout.partitions(step, keys)
        try:
            if keys is None:
                self._register_partitions(step)
            self._check(step)
            is_stale_merge = (
                isinstance(step, DatasetStep) and self.plan.fingerprint(step) and not self.plan.result(step)
            )
            why = why_computed(self.plan, step) if is_stale_merge else ""
        except Exception as error:
            self.progress.failed(step, error)
            raise
        self._so_far.steps.add(step)
        began = time.perf_counter()
        try:
            outcome = run_step(self.plan, step, partitions, self.progress)
        except IncompleteStep as error:
            self.reporter.report_work(step, keys, Work(error.outcome, time.perf_counter() - began))
            self.reporter.report_failed(step, {self.layout.key_of(step, piece) for piece in error.broken})
            raise
        except UserError:
            self._report_failure(step, keys)
            raise
        self.reporter.report_work(step, keys, Work(outcome, time.perf_counter() - began, why))
        for warning in outcome.warnings:
            self.context.log.warning(warning)
        if isinstance(step, PublishStep) and outcome.computed:
            self.context.log.info(
                f"Published {self.plan.store.output.locate(outcome.results[None].facts_as(PublishFacts)['version'])}."
            )
        if outcome.usage and outcome.usage.requests:
            self.context.log.info(f"{step} spent {outcome.usage}.")

    def catch_up(self, steps: Iterable[Step], keys: Collection[str] | None = None) -> list[UserError | OSError]:
        """Does all that can be done of these steps, which are not the op's own asset. Gives what failed.

        A step that has failed in this run is not tried again.
        """
        failures = self._so_far.failures
        errors = []
        for step in steps:
            try:
                if step not in failures and self._has_work(step, keys):
                    self.run(step, keys)
            except IncompleteStep as error:
                if error.broken:  # Otherwise it only waits for a step above.
                    failures[step] = error
            except (UserError, OSError) as error:
                failures[step] = error
                if isinstance(step, DatasetStep):
                    self.reporter.report_failed(step, [None])
            for check, verdict in self.verdicts.pop(step, ()):
                report_check(self.context.instance, self.layout.names.step_key(step), check_result(check, verdict))
            if step in failures:
                errors.append(failures[step])
        return errors

    def has_started(self, step: Step) -> bool:
        """Whether any op of this process has started the step in this run, whatever came of it."""
        return step in self._so_far.steps

    def _has_work(self, step: Step, keys: Collection[str] | None) -> bool:
        self.plan.invalidate()
        if isinstance(step, DatasetStep):  # Its fingerprint may wait for checks that it makes itself.
            return all(map(self.plan.is_fresh, step.deps)) and not self.plan.is_fresh(step)
        results = self.plan.results(step, self.layout.partitions(step, keys))
        return any(result is None and self.plan.fingerprint(step, unit) for unit, result in results.items())

    def _register_partitions(self, step: Step) -> None:
        scheme, instance, run = self.layout.scheme(step), self.context.instance, self.context.run
        removed = self.layout.register(instance, self.plan, scheme) if scheme else set()
        if WHOLE in run.tags and run.tags.get(PARTITION_TAG) in removed:  # The steps to come need one that exists.
            pretend_partition(run, self.layout.any_key(instance, scheme), {})

    def _check(self, step: Step) -> None:
        pipeline = self.layout.pipelines[step.name]
        checks = checks_of(pipeline.publish) if step is pipeline.publish else []
        self.verdicts[step] = verdicts = evaluate_checks(self.plan, checks, is_unattended(self.context.run))
        if failed := [(check, verdict) for check, verdict in verdicts if check.blocks and not verdict.passed]:
            raise blocked_error(failed)

    def _report_failure(self, step: Step, keys: Collection[str] | None) -> None:
        """Shows the step's stale partitions as failed. In a run that names its partitions, Dagster does that itself."""
        if keys is not None or not isinstance(step, PieceStep):
            return
        try:
            self.reporter.report_failed(step, self.reporter.state(step).stale)
        except (UserError, OSError) as error:
            self.context.log.warning(f"Which partitions of {step} have failed cannot be told. {error}")


def failure(errors: Sequence[Exception]) -> dg.Failure:
    return dg.Failure("\n".join(dict.fromkeys(map(str, errors))), allow_retries=False)
