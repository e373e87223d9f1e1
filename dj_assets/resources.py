"""Makes the storage, compute and models that a recipe asks for. `graph/` makes them as Dagster's resources too."""

from collections.abc import Callable
from typing import Any

from dj_assets.engine.plan import Plan
from dj_assets.engine.resources import Resources
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.backends import start_backend
from dj_assets.recipe.resource_settings import SETTINGS_BY_MODEL_KIND
from dj_assets.settings import RecipeError
from dj_resources.compute import Compute
from dj_resources.models import LocalModel, ServerModel
from dj_resources.storage import Storage


def compute_arguments(recipe_file: RecipeFile) -> dict[str, Any]:
    """Return the arguments of `Compute`, or of its Dagster resource."""
    return recipe_file.recipe.compute.dump("workers", "memory", "device", "dtype")


def build_model(
    recipe_file: RecipeFile, name: str, local: Callable[..., Any] = LocalModel, served: Callable[..., Any] = ServerModel
) -> Any:
    """Make the recipe's model of this name.

    `local` is the class for a model that runs in this process, and `served` the class for one behind a server. A model
    with a `backend` is made by the user's own code instead.
    """
    model = recipe_file.recipe.models[name]
    if model.backend:
        try:
            return start_backend(model.backend, str(model.model), model.options, recipe_file.code_folder)
        except RecipeError as mistake:
            raise recipe_file.error(str(mistake), "models", name, *mistake.at) from None
    if model.local:
        return local(source=recipe_file.locate_model(model.local), **model.dump("revision", "batch_size"))
    return served(**model.dump(*SETTINGS_BY_MODEL_KIND["served"]))


def plan_without_dagster(
    recipe_file: RecipeFile, read_only: bool, compute: Compute | None = None, reads_sources: bool = True
) -> Plan:
    """Return a plan, the engine's view of the source files and the stored results, for a command to use directly."""
    models = {name: build_model(recipe_file, name) for name in recipe_file.recipe.models}
    resources = Resources(Storage(), compute or Compute(**compute_arguments(recipe_file)), models)
    return Plan(recipe_file, resources, read_only, reads_sources)
