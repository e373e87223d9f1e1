"""Makes Dagster reload the code location when the recipe, or the user's code that it calls, changes on disk."""

from collections.abc import Callable

import dagster as dg

from dj_assets.graph.compat.definitions import reload_code_location
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

DefinitionsBuilder = Callable[[RecipeFile], dg.Definitions]
"""Builds the definitions of a changed recipe, as a reload would."""


def reload_if_changed(
    context: dg.SensorEvaluationContext, loaded_file: RecipeFile, rebuild: DefinitionsBuilder
) -> str | None:
    """Return None if the loaded recipe is current. Otherwise ask for a reload, and return why the sensor has to wait.

    A recipe with a mistake is not loaded: a location that fails to load has no sensor to notice the correction.
    """
    if loaded_file.is_dictionary:  # It has no file to read again.
        return None
    try:
        current_file = load_recipe(loaded_file.path)
        if _recipe_version(current_file) == _recipe_version(loaded_file):
            return None
        dg.Definitions.validate_loadable(rebuild(current_file))
    except (UserError, dg.DagsterInvalidDefinitionError) as error:
        return f"The recipe has changed, and waits to be mended. {error}"
    reload_code_location(context)
    return "The recipe has changed. Waiting for its code location to be reloaded."


def _recipe_version(file: RecipeFile) -> str:
    code_versions = [dataset.user_code for dataset in file.recipe.datasets.values()]
    return hash_json([file.content.hex(), code_versions])
