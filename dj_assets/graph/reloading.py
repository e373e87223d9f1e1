"""Has Dagster load the code location again when the recipe, or the code of one of its rules, is not what was loaded."""

from collections.abc import Callable

import dagster as dg

from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

Build = Callable[[RecipeFile], dg.Definitions]


def _version(file: RecipeFile) -> str:
    rules = [rule.version for dataset in file.recipe.datasets.values() for rule in dataset.rules]
    return hash_json([file.content.hex(), rules])


def reload_if_changed(context: dg.SensorEvaluationContext, loaded: RecipeFile, build: Build) -> str | None:
    """Says why nothing can run until the location is loaded again, or gives None."""
    try:
        if _version(file := load_recipe(loaded.path)) == _version(loaded):
            return None
        dg.Definitions.validate_loadable(build(file))
    except (UserError, dg.DagsterInvalidDefinitionError) as error:
        # A location that fails to load has no sensor, and so nothing would see the recipe mended.
        return f"The recipe has changed, and waits to be mended. {error}"
    # This is the call behind the UI's Reload. A daemon that has no server to call starts its own anew each minute.
    if connect := getattr(context.code_location_origin, "create_client", None):
        connect().reload_code(timeout=context.instance.code_server_reload_timeout)
    return "The recipe has changed. Waiting for its code location to be reloaded."
