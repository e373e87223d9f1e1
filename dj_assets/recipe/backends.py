"""A language model that a recipe names by its class."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dj_assets.importing import describe_failure, import_named
from dj_assets.settings import Mistake, quoted
from dj_resources.models import LanguageModel


def find_backend(path: str, options: Mapping[str, Any], folder: Path) -> Callable[..., LanguageModel]:
    """Its code is not fingerprinted, for an edit would have every reply paid for again. `identity` decides that."""
    try:
        found, _ = import_named(path, folder)
    except Mistake as mistake:
        raise Mistake(str(mistake), "backend") from None
    if not (isinstance(found, type) and issubclass(found, LanguageModel)):
        raise Mistake(f'"{path}" is not a subclass of LanguageModel from dj_resources.models.', "backend")
    if inspect.isabstract(found):
        missing = quoted(sorted(found.__abstractmethods__))
        raise Mistake(f"{found.__name__} has no method {missing}. Add it.", "backend")
    try:
        inspect.signature(found).bind("model", **options)
    except TypeError as error:
        raise Mistake(f"{found.__name__}(model, **options) cannot be called: {error}.", "options") from None
    return found


def start_backend(path: str, model: str, options: Mapping[str, Any], folder: Path) -> LanguageModel:
    backend = find_backend(path, options, folder)
    try:
        started = backend(model, **options)
    except Exception as error:
        raise Mistake(f"creating it raised {describe_failure(error)}", "backend") from error
    if not isinstance(getattr(started, "name", None), str):
        raise Mistake("it has no name. Set self.name in its __init__.", "backend")
    return started
