"""Computes the first stale steps of a run on a thread, while Dagster is still loading.

Dagster takes seconds to import and to start a run, all on one core, and the steps need nothing from it. When an op
comes to a step that has begun here, it waits for the outcome and reports that as its own. Publishing and requests to
language models are never done here, so nothing is made visible or paid for outside a Dagster run.
"""

import contextvars
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from dj_assets.engine.pieces import Unit
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.publishing_step import PublishingStep
from dj_assets.engine.runner import run_step
from dj_assets.engine.step import PieceStep, Step
from dj_resources.compute import INTERRUPT_POLL_SECONDS

CANCEL_POLL_SECONDS = 0.05
MANY_PIECES = 2000
"""A step with more spends seconds in Python to look its results up, and would only compete with Dagster for the GIL."""


class FinishedStep(NamedTuple):
    outcome: StepOutcome
    seconds: float
    fingerprints: Mapping[Unit, str | None]

    @classmethod
    def of(cls, plan: Plan, step: Step, outcome: StepOutcome, seconds: float) -> Self:
        return cls(outcome, seconds, {unit: plan.fingerprint(step, unit) for unit in outcome.results})


class HeadStart:
    """Runs steps one after another from the start of its `with` block, and stops them at the block's end."""

    def __init__(self, plan: Plan, stale_steps: Sequence[Step], progress: Progress) -> None:
        self.plan = plan
        """The plan that found the steps stale. Ops have plans of their own, which continue from this one."""
        self._steps = _steps_to_begin_with(plan, stale_steps)
        self._progress = progress
        self._executor = ThreadPoolExecutor(1, "dj-head-start")
        self._futures: dict[str, Future[FinishedStep | None]] = {}
        """By the step's name, because the graph has step objects of its own."""
        self._may_begin_steps = True

    def __enter__(self) -> Self:
        for step in self._steps:
            # The context says, among other things, which of a notebook's cells the progress belongs to.
            self._futures[str(step)] = self._executor.submit(contextvars.copy_context().run, self._run, step)
        return self

    def __exit__(self, *error: object) -> None:
        self._cancel()
        self._executor.shutdown()

    def _run(self, step: Step) -> FinishedStep | None:
        if not self._may_begin_steps:
            return None
        started_at = time.perf_counter()
        try:
            outcome = run_step(self.plan, step, None, self._progress)
        except BaseException:
            self._may_begin_steps = False  # Dagster decides what follows a failure.
            raise
        return FinishedStep.of(self.plan, step, outcome, time.perf_counter() - started_at)

    def has_step(self, step: Step) -> bool:
        """Return whether a step is among those that may run here, and has not been taken yet."""
        return str(step) in self._futures

    def take(self, step: Step) -> FinishedStep | None:
        """Wait for a step, and return what came of it or raise its error.

        Return None if the caller has to run the step. No step is running here then, and none will begin.
        """
        future = self._futures.get(str(step))
        unfinished = [other for other in self._futures.values() if not other.done()]
        if future is None or future in unfinished[1:]:
            self._may_begin_steps = False  # Dagster has chosen another order, and its UI should show what is running.
        try:
            _wait_for([future] if future else unfinished)
        except BaseException:
            self._cancel()
            raise
        self._futures.pop(str(step), None)
        return future.result() if future else None

    def _cancel(self) -> None:
        self._may_begin_steps = False
        while not all(future.done() for future in self._futures.values()):
            self.plan.resources.compute.cancel()  # This is repeated, because each new group of tasks clears it.
            wait(self._futures.values(), CANCEL_POLL_SECONDS)


def _wait_for(futures: Sequence[Future[FinishedStep | None]]) -> None:
    while wait(futures, INTERRUPT_POLL_SECONDS).not_done:
        pass


def _steps_to_begin_with(plan: Plan, stale_steps: Sequence[Step]) -> list[Step]:
    """Return the steps that may run ahead of Dagster, in about the order that it will ask for them."""
    if any(_has_many_pieces(plan, step) or _has_unsettled_files(plan, step) for step in stale_steps):
        return []
    held_back = {step for step in stale_steps if isinstance(step, PublishingStep) or step.models}
    steps = [step for step in stale_steps if held_back.isdisjoint((step, *step.ancestors))]
    return sorted(steps, key=lambda step: (len(step.ancestors), str(step)))


def _has_many_pieces(plan: Plan, step: Step) -> bool:
    return isinstance(step, PieceStep) and len(plan.pieces(step)) > MANY_PIECES


def _has_unsettled_files(plan: Plan, step: Step) -> bool:
    """Return whether a source file was so new that it could change without a new stamp. An op hashes those again."""
    if not isinstance(step, PieceStep):
        return False
    return any(not file.entry.settled for root in step.root_datasets() for file in plan.sources.files(root))
