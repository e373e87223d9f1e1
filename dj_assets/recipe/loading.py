"""Reads a recipe from a file or a dictionary, in our own form or in Data-Juicer's, and validates it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from dj_assets.importing import FolderWithObjects, GivenObject, public_name
from dj_assets.recipe.data_juicer import Translation, is_data_juicer
from dj_assets.recipe.dictionary import DictionaryDocument
from dj_assets.recipe.document import YamlDocument
from dj_assets.recipe.filter_lists import expand_filter_lists, filter_list_names
from dj_assets.recipe.messages import explain_validation_error, locate_mistakes, recipe_error, syntax_error
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import RecipeError
from dj_resources.errors import UserError
from dj_resources.storage import is_url


class RecipeText(NamedTuple):
    """A recipe file as it was at an earlier time."""

    label: str
    path: Path
    content: bytes


RecipeSource = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a recipe file, or a recipe as a dictionary."""
DICTIONARY_LABEL = "recipe"
DICTIONARY_FILE_NAME = "<dictionary>"


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, with the file that it was read from."""

    recipe: Recipe
    path: Path
    """For a dictionary, this is a made-up file in the working directory."""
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

    @property
    def is_dictionary(self) -> bool:
        return isinstance(self.document, DictionaryDocument)

    @property
    def given_objects(self) -> Mapping[str, GivenObject]:
        """The functions and classes that a dictionary holds, by the names that stand in their place."""
        return self.document.objects if isinstance(self.document, DictionaryDocument) else {}

    @property
    def code_folder(self) -> Path:
        """The folder to give to `import_object`. It also has the functions and classes that a dictionary holds."""
        return _code_folder(self.path, self.document)

    def changed_values(self) -> Iterator[str]:
        """Yield words for each value that a dictionary's callable uses and that has changed since it was read."""
        for name, given in self.given_objects.items():
            if change := given.find_change():
                yield f"{change} that {public_name(name)} uses"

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

    def show_command(self, dataset: str, stage: str | None = None, rejected: bool = False) -> str:
        """Return what a user writes to see a dataset's rows: a command, or for a dictionary a call."""
        if self.is_dictionary:
            options = {"step": stage and f'"{stage}"', "rejected": rejected, "trial": self.trial}
            arguments = "".join(f", {name}={value}" for name, value in options.items() if value)
            return f'dj_assets.read(recipe, "{dataset}"{arguments})'
        flags = {f"--trial {self.trial}": self.trial, f"--stage {stage}": stage, "--rejected": rejected}
        return " ".join([f"dj-assets show {self.label} {dataset}", *(flag for flag, value in flags.items() if value)])

    def error(self, message: str, *place: str | int) -> UserError:
        """Return an error that names the line of a setting. `place` has the keys that lead to it from the top."""
        return recipe_error(self.label, self.document, [RecipeError(message, *place)])


def read_recipe_file(
    source: RecipeSource | RecipeText, recipe_model: type[Recipe], find_mistakes: Callable[[Recipe], list[RecipeError]]
) -> RecipeFile:
    """Read and validate a recipe. `dj_assets.pipeline.load_recipe` calls this with what the stages add."""
    label, path, content, document, data = _read_dictionary(source) if isinstance(source, Mapping) else _read(source)
    translation = None
    mistakes: list[RecipeError] = []
    try:
        if is_data_juicer(data):
            translation = Translation(data, path.parent)
            data = translation.data
            document.origins = translation.origins
            mistakes = translation.mistakes
        data, document.list_origins = expand_filter_lists(data)
        context = {"folder": _code_folder(path, document), "filter_lists": filter_list_names(data)}
        recipe = recipe_model.model_validate(data, context=context)
    except ValidationError as error:
        raise recipe_error(label, document, mistakes + explain_validation_error(error)) from None
    except RecipeError as mistake:
        raise recipe_error(label, document, [mistake]) from None
    mistakes = mistakes or find_mistakes(recipe)
    if mistakes:
        raise recipe_error(label, document, mistakes)

    if translation is None:
        return RecipeFile(recipe, path, label, content, document, base=path.parent)
    notes = tuple(locate_mistakes(label, document, translation.notes))
    return RecipeFile(recipe, path, label, content, document, translation.base, translated=data, notes=notes)


class _Unvalidated(NamedTuple):
    label: str
    path: Path
    content: bytes
    document: YamlDocument
    data: Any


def _read(path: str | os.PathLike[str] | RecipeText) -> _Unvalidated:
    if isinstance(path, RecipeText):
        return _parse(*path)
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"A recipe is a path or a dictionary, and not {type(path).__name__}.")
    label = os.fspath(path)
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{label}: {error.strerror}. Name a recipe file; `dj-assets init DIR` writes one.") from None
    return _parse(label, Path(os.path.abspath(path)), content)


def _parse(label: str, path: Path, content: bytes) -> _Unvalidated:
    document = YamlDocument()
    try:
        data = document.parse(content)
    except yaml.YAMLError as error:
        raise syntax_error(label, content, error) from None
    except RecipeError as mistake:
        raise recipe_error(label, document, [mistake]) from None
    return _Unvalidated(label, path, content, document, data)


def _read_dictionary(recipe: Mapping[str, Any]) -> _Unvalidated:
    document = DictionaryDocument()
    try:
        data = document.convert(recipe)
    except RecipeError as mistake:
        raise recipe_error(DICTIONARY_LABEL, document, [mistake]) from None
    code_hashes = {name: given.code_hash for name, given in document.objects.items()}
    content = json.dumps([data, code_hashes], default=str).encode()
    return _Unvalidated(DICTIONARY_LABEL, Path.cwd() / DICTIONARY_FILE_NAME, content, document, data)


def _code_folder(recipe_path: Path, document: YamlDocument) -> Path:
    if not isinstance(document, DictionaryDocument):
        return recipe_path.parent
    folder = FolderWithObjects(recipe_path.parent)
    folder.objects = document.objects
    return folder
