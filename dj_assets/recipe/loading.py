"""Reads a recipe file, in our own form or in Data-Juicer's, and validates it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dj_assets.recipe.data_juicer import Translation, is_data_juicer
from dj_assets.recipe.document import YamlDocument
from dj_assets.recipe.filter_lists import expand_filter_lists, filter_list_names
from dj_assets.recipe.messages import explain_validation_error, locate_mistakes, recipe_error, syntax_error
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import RecipeError
from dj_resources.errors import UserError
from dj_resources.storage import is_url


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, with the file that it was read from."""

    recipe: Recipe
    path: Path
    label: str
    """The path as the user gave it, for messages."""
    content: bytes
    document: YamlDocument
    """Knows the line of each setting."""
    base: Path
    """Where relative paths start: the recipe's folder, or for a Data-Juicer recipe the working directory."""
    translated: dict[str, Any] | None = None
    """For a Data-Juicer recipe, the same recipe in our own form."""
    notes: tuple[str, ...] = ()
    """Warnings about where that translation behaves differently from Data-Juicer."""
    trial: int | None = None
    """In a trial (`dj-assets run --limit`), how many rows to take from each source. It is None in any other run."""

    def locate(self, location: str) -> str:
        """Return a path from the recipe as an absolute one, and a URL as it is."""
        if is_url(location) and not location.startswith("file://"):
            return location
        return os.path.normpath(self.base / os.path.expanduser(location.removeprefix("file://")))

    def locate_model(self, name: str) -> str:
        """Return the absolute path of a model's folder, or the name as it is if it is one for the model hub."""
        path = self.locate(name)
        is_local = name.startswith((".", "/", "~")) or os.path.exists(path)
        return path if is_local else name

    def error(self, message: str, *place: str | int) -> UserError:
        """Return an error that names the line of a setting. `place` has the keys that lead to it from the top."""
        return recipe_error(self.label, self.document, [RecipeError(message, *place)])


def read_recipe_file(
    path: str | os.PathLike[str], recipe_model: type[Recipe], find_mistakes: Callable[[Recipe], list[RecipeError]]
) -> RecipeFile:
    """Read and validate a recipe. `dj_assets.pipeline.load_recipe` calls this with what the stages add."""
    label = os.fspath(path)
    absolute_path = Path(os.path.abspath(path))
    folder = absolute_path.parent
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{label}: {error.strerror}. Name a recipe file; `dj-assets init DIR` writes one.") from None

    document = YamlDocument()
    translation = None
    mistakes: list[RecipeError] = []
    try:
        data = document.parse(content)
        if is_data_juicer(data):
            translation = Translation(data, folder)
            data = translation.data
            document.origins = translation.origins
            mistakes = translation.mistakes
        data, document.list_origins = expand_filter_lists(data)
        context = {"folder": folder, "filter_lists": filter_list_names(data)}
        recipe = recipe_model.model_validate(data, context=context)
    except yaml.YAMLError as error:
        raise syntax_error(label, content, error) from None
    except ValidationError as error:
        raise recipe_error(label, document, mistakes + explain_validation_error(error)) from None
    except RecipeError as mistake:
        raise recipe_error(label, document, [mistake]) from None
    mistakes = mistakes or find_mistakes(recipe)
    if mistakes:
        raise recipe_error(label, document, mistakes)

    if translation is None:
        return RecipeFile(recipe, absolute_path, label, content, document, base=folder)
    notes = tuple(locate_mistakes(label, document, translation.notes))
    return RecipeFile(recipe, absolute_path, label, content, document, translation.base, translated=data, notes=notes)
