"""The resources that a recipe asks for, as arguments that the plain classes and their Dagster wrappers both take."""

from collections.abc import Callable
from typing import Any

from dj_assets.engine.plan import Plan
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.backends import start_backend
from dj_assets.recipe.machine import KINDS_OF_MODEL
from dj_assets.settings import Mistake
from dj_resources.compute import Compute
from dj_resources.models import LocalModel, ServerModel
from dj_resources.storage import Storage


def compute_arguments(file: RecipeFile) -> dict[str, Any]:
    return file.recipe.compute.dump()


def model_arguments(file: RecipeFile, name: str) -> dict[str, Any]:
    model = file.recipe.models[name]
    if model.local:
        return {"source": file.locate_model(model.local), **model.dump("revision", "batch_size")}
    return model.dump(*KINDS_OF_MODEL["served"])


def build_model(
    file: RecipeFile, name: str, local: Callable[..., Any] = LocalModel, served: Callable[..., Any] = ServerModel
) -> Any:
    """A backend that the recipe names is always a plain `LanguageModel`."""
    model = file.recipe.models[name]
    if not model.backend:
        return (local if model.local else served)(**model_arguments(file, name))
    try:
        return start_backend(model.backend, str(model.model), model.options, file.path.parent)
    except Mistake as mistake:
        raise file.error(str(mistake), "models", name, *mistake.at) from None


def plan_without_dagster(file: RecipeFile, read_only: bool) -> Plan:
    models = {name: build_model(file, name) for name in file.recipe.models}
    return Plan(file, Storage(), Compute(**compute_arguments(file)), models, read_only)
