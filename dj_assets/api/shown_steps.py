"""Chooses the steps whose rows `dj_assets.read` and `dj-assets show` give. A step is named by its attribute `stage`."""

from collections.abc import Sequence

from dj_assets.api.trial import as_trial
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import Pipeline, build_pipelines
from dj_assets.recipe import RecipeFile
from dj_assets.settings import unknown_name_message
from dj_resources.errors import UserError


def choose_steps(
    recipe_file: RecipeFile, dataset: str, stage: str | None, rejected: bool, trial_rows: int | None
) -> tuple[RecipeFile, list[PieceStep]]:
    """Return the recipe, or that of its trial, and the steps that have the rows or the rejected rows."""
    _require_dataset(recipe_file, dataset)
    if trial_rows is not None:
        recipe_file = as_trial(recipe_file, trial_rows)
    pipeline = build_pipelines(recipe_file)[dataset]
    _require_stage(pipeline, stage)
    steps = _steps_with_rejects(recipe_file, pipeline, stage) if rejected else [_step_with_rows(pipeline, stage)]
    return recipe_file, steps


def require_fresh(plan: Plan, steps: Sequence[PieceStep], run_command: str) -> None:
    for step in steps:
        if not plan.is_fresh(step):
            raise UserError(f"{step} is stale, so it has no rows to show. First: {run_command}")


def _require_dataset(recipe_file: RecipeFile, name: str) -> None:
    recipe = recipe_file.recipe
    if name in recipe.blends:
        members = " or ".join(recipe.needs(name))
        # If the blend needs nothing in this recipe, it mixes only datasets that it names by path, made by other means.
        advice = f"Show {members}." if members else "Its members are prepared elsewhere: try `energon preview`."
        raise UserError(f'"{name}" is a blend, which has no rows of its own. {advice}')
    if name not in recipe.datasets:
        raise UserError(f"{recipe_file.label}: {unknown_name_message('dataset', name, recipe.datasets)}")


def _require_stage(pipeline: Pipeline, stage: str | None) -> None:
    stages = [step.stage for step in pipeline.row_steps]
    if stage is not None and stage not in stages:
        raise UserError(f"{pipeline.name}: {unknown_name_message('stage with rows', stage, stages)}")


def _step_with_rows(pipeline: Pipeline, stage: str | None) -> PieceStep:
    """Return the step that stores the rows as they are after `stage`, or after the last stage if that is None."""
    for step in pipeline.row_steps:
        if step.stage == stage and step in pipeline.output_rows.ancestors:
            return step
    return pipeline.output_rows  # The step that writes shards stores no table of the rows.


def _steps_with_rejects(recipe_file: RecipeFile, pipeline: Pipeline, stage: str | None) -> list[PieceStep]:
    # A recipe in Data-Juicer's format is translated when it is loaded, and may become a chain of datasets that its user
    # knows as one. `route` has the steps of that whole chain, and `row_steps` only those of this dataset.
    steps = pipeline.route if recipe_file.translated else pipeline.row_steps
    return [step for step in steps if stage is None or step.stage == stage]
