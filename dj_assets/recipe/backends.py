"""Loads a user's own language model, which a recipe names as `backend: module:Class`.

Editing a backend's code does not invalidate its stored replies, which would all have to be paid for again. Only a
change in what its `identity` method returns does that.
"""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dj_assets.importing import describe_failure, import_object
from dj_assets.settings import RecipeError, quoted
from dj_resources.models import LanguageModel


def find_backend(path: str, options: Mapping[str, Any], folder: Path) -> Callable[..., LanguageModel]:
    """Import a backend's class, and check that it can be created with these options. `folder` is the recipe's."""
    try:
        backend_class, _ = import_object(path, folder)
    except RecipeError as mistake:
        raise RecipeError(str(mistake), "backend") from None
    if not (isinstance(backend_class, type) and issubclass(backend_class, LanguageModel)):
        raise RecipeError(f'"{path}" is not a subclass of LanguageModel from dj_resources.models.', "backend")
    if inspect.isabstract(backend_class):
        missing = quoted(sorted(backend_class.__abstractmethods__))
        raise RecipeError(f"{backend_class.__name__} has no method {missing}. Add it.", "backend")
    try:
        inspect.signature(backend_class).bind("model", **options)
    except TypeError as error:
        raise RecipeError(f"{backend_class.__name__}(model, **options) cannot be called: {error}.", "options") from None
    return backend_class


def start_backend(path: str, model: str, options: Mapping[str, Any], folder: Path) -> LanguageModel:
    """Create the backend for the model of this name."""
    backend_class = find_backend(path, options, folder)
    try:
        backend = backend_class(model, **options)
    except Exception as error:
        raise RecipeError(f"creating it raised {describe_failure(error)}", "backend") from error
    if not isinstance(getattr(backend, "name", None), str):
        raise RecipeError("it has no name. Set self.name in its __init__.", "backend")
    return backend
