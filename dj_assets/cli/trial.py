"""`dj-assets run --limit`: the steps on a sample. Dagster is left out, so that its history holds only real output."""

import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from dj_assets.cli.progress import Display
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import StepOutcome
from dj_assets.engine.runner import run_step
from dj_assets.engine.step import Step
from dj_assets.recipe import RecipeFile
from dj_resources.errors import UserError


def as_trial(file: RecipeFile, rows: int) -> RecipeFile:
    """It has an output of its own, and neither blends nor files outside that."""
    if not rows:
        raise UserError("A trial needs at least one row.")
    datasets = {
        name: dataset.model_copy(update={"export": dataset.export.model_copy(update={"file": None})})
        for name, dataset in file.recipe.datasets.items()
    }
    return replace(file, recipe=file.recipe.model_copy(update={"datasets": datasets, "blends": {}}), trial=rows)


def run_trial(plan: Plan, steps: Sequence[Step]) -> dict[str, StepOutcome]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Replies in flight are awaited, as in Dagster.
    try:
        with closing(Display()) as display:
            return {str(step): run_step(plan, step, None, display) for step in steps}
    except UserError as error:
        raise UserError(f"{error}\nThis was a trial, with --limit {plan.recipe_file.trial}.") from None
    finally:
        signal.signal(signal.SIGTERM, before)
