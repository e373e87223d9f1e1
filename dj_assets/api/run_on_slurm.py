"""Runs the stale steps on Slurm, shows how they get on, and then records in Dagster what came of them."""

import time
from collections.abc import Sequence
from contextlib import suppress

from dj_assets.api.displays import LOG_INTERVAL_SECONDS, Display
from dj_assets.api.errors import raise_failures
from dj_assets.api.home import dagster_home, has_dagster_home
from dj_assets.api.progress import RunProgress
from dj_assets.api.run_in_dagster import run_in_dagster
from dj_assets.engine.head_start import FinishedStep, HeadStart
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.step import Step
from dj_assets.slurm.ledger import Ledger
from dj_assets.slurm.source_hashes import reload_all_hashes
from dj_assets.slurm.submitter import Submitter
from dj_resources.compute import Cancelled
from dj_resources.control_codes import printable
from dj_resources.errors import UserError


def run_on_slurm(
    plan: Plan, names: Sequence[str], stale_steps: list[Step], progress: RunProgress, uses_dagster: bool
) -> None:
    """Run the stale steps of the datasets and blends that `names` lists. If any fail, raise one `UserError`."""
    plan.publications.freeze(names)
    submitter = Submitter(plan, stale_steps, _Observer(progress))
    try:
        submitter.run()
    except (KeyboardInterrupt, Cancelled, UserError) as error:
        progress.display.close()
        if uses_dagster:
            _sync_what_was_finished(plan, names)
        if isinstance(error, UserError):
            raise
        raise KeyboardInterrupt from None
    progress.display.close()

    ledger = submitter.ledger
    # A task can fail after its last result is stored, as when it reaches its time limit just then.
    failed_steps = [step for step in stale_steps if step in ledger.failed and not plan.is_fresh(step)]
    errors: list[Exception] = [ledger.error_of(step) for step in failed_steps]
    if uses_dagster:
        try:
            run_in_dagster(plan, names, stale_steps, RunProgress(Display()), _WorkOnSlurm(plan, stale_steps, ledger))
        except UserError:
            if not errors:  # Otherwise it repeats them.
                raise
    raise_failures(errors)


def _sync_what_was_finished(plan: Plan, names: Sequence[str]) -> None:
    from dj_assets.graph.launch import sync_without_run

    if has_dagster_home(plan.recipe_file):
        reload_all_hashes(plan, names)
        sync_without_run(plan, names, dagster_home(plan.recipe_file))


class _Observer:
    """Shows one bar for all tasks, and a line for each step as it ends."""

    def __init__(self, progress: RunProgress) -> None:
        self._progress = progress
        self._display: Display = progress.display
        self._total = 0
        self._shown = (0, "")
        self._changed_at = 0.0

    def say(self, text: str) -> None:
        with suppress(OSError):  # The terminal may have gone, and the jobs still have to be followed or cancelled.
            self._display.close()
            self._total = 0
            self._display.say(text)

    def show_tasks(self, ended: int, total: int, note: str) -> None:
        if total != self._total:
            self._display.close()
            self._display.start_bar("Slurm tasks", total)
            self._total = total
            self._changed_at = time.monotonic()
        if (ended, note) != self._shown:
            self._shown = (ended, note)
            self._changed_at = time.monotonic()
        # A log gets a line now and then, but not the same one for all the hours that a job may wait.
        if time.monotonic() - self._changed_at < 2 * LOG_INTERVAL_SECONDS:
            self._display.update_bar(ended, printable(note))

    def step_finished(self, step: Step, work: FinishedStep) -> None:
        self._progress.outcomes[str(step)] = work.outcome
        if work.outcome.computed:
            self.say(f"  {step}: {len(work.outcome.computed):,} computed in {work.seconds:.1f} s")


class _WorkOnSlurm(HeadStart):
    """Hands each op of a Dagster run what the tasks have made of its step, so that no op computes anything."""

    def __init__(self, plan: Plan, stale_steps: Sequence[Step], ledger: Ledger) -> None:
        super().__init__(plan, [], Progress())
        self._untaken = {str(step): step for step in stale_steps}
        self._ledger = ledger

    def has_step(self, step: Step) -> bool:
        return str(step) in self._untaken

    def take(self, step: Step) -> FinishedStep:
        own_step = self._untaken.pop(str(step), None)  # The graph has step objects of its own.
        if own_step is None:
            raise UserError(f"{step} has become stale during the run. Run again.")
        if not self.plan.is_fresh(own_step):
            raise self._ledger.error_of(own_step)
        return self._ledger.work_of(own_step)
