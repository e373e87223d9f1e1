"""`dj-assets run` computes what is stale, publishes it, and prints a summary.

A step is *fresh* if the output folder has its results for the current files and settings, and otherwise *stale*. A
*trial* is a run on `trial_rows` rows of each source, which publishes nothing.
"""

import sys
import time
from collections.abc import Sequence
from contextlib import closing, redirect_stdout

from dj_assets.cli.messages import print_message, print_warning
from dj_assets.cli.progress import ProgressDisplay
from dj_assets.cli.run_in_dagster import run_in_dagster
from dj_assets.cli.run_summary import RunSummary
from dj_assets.cli.terminal import printing_results
from dj_assets.cli.trial import as_trial, run_trial
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress, StepOutcome
from dj_assets.engine.runner import run_step
from dj_assets.engine.step import Step
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.publish.checks import checks_of
from dj_assets.resources import plan_without_dagster


def run(recipe: str, as_json: bool, trial_rows: int | None) -> int:
    started_at = time.monotonic()
    recipe_file = load_recipe(recipe)
    if trial_rows is not None:
        recipe_file = as_trial(recipe_file, trial_rows)
    print_message(f"{recipe_file.label}: looking for stale work")
    for note in recipe_file.notes:
        print_warning(note)

    plan = plan_without_dagster(recipe_file, read_only=False)
    if lowered_memory := plan.resources.compute.describe_lowered_memory():
        print_message(lowered_memory)
    pipelines = build_pipelines(recipe_file)
    steps = [step for pipeline in pipelines.values() for step in pipeline.steps]
    checks = [check for pipeline in pipelines.values() for check in checks_of(pipeline.final) if check.is_asked_for]
    _require_inputs(plan, steps)

    fresh_outcomes, stale_steps = _reuse_fresh_steps(plan, steps)
    display = ProgressDisplay()
    try:
        # Standard output is reserved for the summary, so what a user's function prints goes to standard error.
        with closing(display), redirect_stdout(sys.stderr):
            if recipe_file.trial:
                run_trial(plan, stale_steps, display)
            else:
                run_in_dagster(plan, list(pipelines), stale_steps, display)
    finally:  # A run that fails or is interrupted may still have published some datasets.
        summary = RunSummary(plan, pipelines, fresh_outcomes | display.outcomes)
        if summary.has_output:
            with printing_results():
                if as_json:
                    summary.print_json()
                else:
                    summary.print_tables()
        summary.print_warnings(checks)

    ending = "Done" if stale_steps else "Nothing was stale. Done"
    print_message(f"{ending} in {time.monotonic() - started_at:.1f} s.")
    return 0


def _require_inputs(plan: Plan, steps: Sequence[Step]) -> None:
    """Raise `UserError`, before any data is read, if a source has no files or a word list or model is missing."""
    for name in plan.recipe.datasets:
        plan.sources.files(name)  # This call and the next are made for the errors that they raise.
    for step in steps:
        plan.step_fingerprint(step)


def _reuse_fresh_steps(plan: Plan, steps: Sequence[Step]) -> tuple[dict[str, StepOutcome], list[Step]]:
    """Return the outcome of each fresh step by its name, and the steps that are stale."""
    outcomes = {}
    stale_steps = []
    for step in steps:
        if plan.is_fresh(step):
            outcomes[str(step)] = run_step(plan, step, None, Progress())  # It only gathers results and warnings.
        else:
            stale_steps.append(step)
    return outcomes, stale_steps
