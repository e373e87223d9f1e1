"""The public functions `run`, `status` and `read`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from dj_assets.api.displays import Display, choose_display
from dj_assets.api.host_process import GuestCompute, call_on_own_thread, leaving_process_unchanged
from dj_assets.api.run_result import RunResult
from dj_assets.api.running import Run
from dj_assets.api.shown_steps import choose_steps, require_fresh
from dj_assets.api.status_result import RecipeStatus, find_status
from dj_assets.api.trial import as_trial
from dj_assets.engine.plan import Plan
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.loading import RecipeSource
from dj_assets.resources import compute_arguments, plan_without_dagster
from dj_assets.slurm.signals import fatal_signals_as_interrupt
from dj_resources.errors import UserError

if TYPE_CHECKING:
    import polars as pl


def run(
    recipe: RecipeSource,
    names: str | Iterable[str] | None = None,
    *,
    limit: int | None = None,
    progress: bool = True,
    slurm: bool = False,
) -> RunResult:
    """Compute what is stale and publish it, as `dj-assets run` does.

    Args:
        recipe: The path of a recipe file, or the recipe as a dictionary.
        names: The datasets and blends to build, along with those that they need. By default it builds all.
        limit: Try the recipe on this many rows of each source, and publish nothing.
        progress: Whether to show progress and warnings. The result has the warnings in any case.
        slurm: Run the steps as Slurm job arrays, and wait for them. The recipe has to be a file.

    Raises:
        UserError: The recipe, the data or your own code has a mistake. What was finished is kept.
        KeyboardInterrupt: The run was interrupted, and has stopped. What was finished is kept.
    """
    with leaving_process_unchanged(), fatal_signals_as_interrupt() if slurm else nullcontext():
        recipe_file = _load(recipe, limit)
        if slurm and recipe_file.is_dictionary:
            raise UserError(
                "Slurm's tasks cannot be given a dictionary. Write the recipe to a file, and pass its path."
            )
        compute = GuestCompute(**compute_arguments(recipe_file))
        plan = plan_without_dagster(recipe_file, read_only=False, compute=compute, reads_sources=not slurm)
        with closing(choose_display() if progress else Display()) as display:
            current_run = Run(plan, display, [names] if isinstance(names, str) else names, slurm)
            call_on_own_thread(current_run.execute, stop=compute.interrupt)
            result = current_run.result()
            for warning in result.warnings:
                display.warn(warning)
        return replace(result, warnings=(*recipe_file.notes, *result.warnings))  # The notes were shown at the start.


def status(recipe: RecipeSource) -> RecipeStatus:
    """Return which steps are stale and why, as `dj-assets status` does. It writes nothing.

    Args:
        recipe: The path of a recipe file, or the recipe as a dictionary.
    """
    with leaving_process_unchanged():
        return find_status(_read_only_plan(load_recipe(recipe)))


def read(
    recipe: RecipeSource, dataset: str, *, step: str | None = None, rejected: bool = False, trial: int | None = None
) -> pl.LazyFrame:
    """Return a dataset's rows, with each field as a typed column, in the order of `dj-assets show`.

    No row is read until the frame is collected, or is asked for its schema.

    Args:
        recipe: The path of a recipe file, or the recipe as a dictionary.
        dataset: The dataset's name.
        step: The rows as they are after this step, such as "ingest". By default they are those after the last.
        rejected: Give the rows that were set aside instead, by `step` or else by any step.
        trial: Give the rows of `run(recipe, limit=trial)`.

    Raises:
        UserError: There is no such dataset or step, or the step is stale.
    """
    with leaving_process_unchanged():
        from dj_assets.inspect.frames import scan_rows

        recipe_file = load_recipe(recipe)
        recipe_file, steps = choose_steps(recipe_file, dataset, step, rejected, trial)
        plan = _read_only_plan(recipe_file)
        arguments = "recipe" if recipe_file.is_dictionary else repr(recipe_file.label)
        if trial:
            arguments += f", limit={trial}"
        require_fresh(plan, steps, run_command=f"dj_assets.run({arguments})")
        return scan_rows(plan, steps, rejected)


def _load(recipe: RecipeSource, trial_rows: int | None) -> RecipeFile:
    recipe_file = load_recipe(recipe)
    return recipe_file if trial_rows is None else as_trial(recipe_file, trial_rows)


def _read_only_plan(recipe_file: RecipeFile) -> Plan:
    return plan_without_dagster(recipe_file, read_only=True, compute=GuestCompute(**compute_arguments(recipe_file)))
