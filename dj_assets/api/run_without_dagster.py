"""Runs steps directly, for a trial and for `dj-assets run --no-dagster`. Dagster's history gets nothing of it."""

from collections.abc import Sequence

from dj_assets.api.errors import raise_failures
from dj_assets.api.progress import RunProgress
from dj_assets.engine.plan import Plan
from dj_assets.engine.runner import IncompleteStep, has_ready_work, run_step
from dj_assets.engine.step import Step
from dj_assets.publish.checks import require_blocking_checks
from dj_assets.publish.step import FinalStep
from dj_resources.errors import UserError


def run_without_dagster(plan: Plan, steps: Sequence[Step], progress: RunProgress) -> None:
    """Run the steps in order. As in any run, one that fails stops only those that depend on it."""
    trial_rows = plan.recipe_file.trial
    failed_steps: set[Step] = set()
    incomplete_steps: set[Step] = set()
    for step in steps:
        if not failed_steps.isdisjoint(step.ancestors):
            continue
        if not incomplete_steps.isdisjoint(step.ancestors) and not has_ready_work(plan, step, None):
            continue
        try:
            if isinstance(step, FinalStep) and not trial_rows:
                _require_blocking_checks(plan, step, progress)
            run_step(plan, step, None, progress)
        except IncompleteStep:  # Here and below, `progress` has the error.
            incomplete_steps.add(step)
        except (UserError, OSError):
            failed_steps.add(step)
    last_lines = [f"This was a trial, with --limit {trial_rows}."] if trial_rows else []
    raise_failures(progress.errors, *last_lines)


def _require_blocking_checks(plan: Plan, final: FinalStep, progress: RunProgress) -> None:
    try:
        require_blocking_checks(plan, final)
    except (UserError, OSError) as error:
        progress.failed(final, error)
        raise
