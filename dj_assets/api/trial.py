"""A trial is `dj-assets run --limit N`: the recipe's steps on N rows of each source, with nothing published.

A trial runs without Dagster, so that Dagster's history holds only real output.
"""

from dataclasses import replace

from dj_assets.recipe import RecipeFile
from dj_resources.errors import UserError


def as_trial(recipe_file: RecipeFile, rows: int) -> RecipeFile:
    """Return the recipe of a trial on `rows` rows of each source.

    A trial's results go to a folder of their own, and it makes no blends and no exported files.
    """
    if rows < 1:
        raise UserError("A trial needs at least one row.")
    datasets = {}
    for name, dataset in recipe_file.recipe.datasets.items():
        export_without_file = dataset.export.model_copy(update={"file": None})
        datasets[name] = dataset.model_copy(update={"export": export_without_file})
    recipe = recipe_file.recipe.model_copy(update={"datasets": datasets, "blends": {}})
    return replace(recipe_file, recipe=recipe, trial=rows)
