"""Reads a recipe file, and reports each mistake with its line."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dj_assets.recipe.data_juicer import Translation, is_data_juicer
from dj_assets.recipe.document import Document
from dj_assets.recipe.recipe import Recipe
from dj_assets.settings import Mistake, Place, unknown_name_message
from dj_resources.errors import UserError
from dj_resources.storage import is_url

EXPECTED = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "string_type": "one value",
    "tuple_type": "a list",
    "dict_type": "names with their settings",
    "model_type": "settings, as key: value",
    "byte_size": "a size such as 512MB",
    "byte_size_unit": "a size such as 512MB",
}


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, and where it was written."""

    recipe: Recipe
    path: Path
    label: str
    """The path as the user gave it."""
    content: bytes
    document: Document
    base: Path
    """Where relative paths start: the recipe's folder, or for a Data-Juicer recipe the working directory."""
    translated: dict[str, Any] | None = None
    """The native form of a Data-Juicer recipe."""
    notes: tuple[str, ...] = ()
    """Where that form means something else."""
    trial: int | None = None
    """How many rows of each source to take, for `run --limit`."""

    def locate(self, location: str) -> str:
        """A URL as it is, and a path as an absolute one."""
        if is_url(location) and not location.startswith("file://"):
            return location
        return os.path.normpath(self.base / os.path.expanduser(location.removeprefix("file://")))

    def locate_model(self, name: str) -> str:
        """The folder of that name if there is one, and otherwise the name, for the model hub."""
        path = self.locate(name)
        return path if name.startswith((".", "/", "~")) or os.path.exists(path) else name

    def error(self, message: str, *place: str | int) -> UserError:
        return _report(self.label, self.document, [Mistake(message, *place)])


def read_recipe_file(
    path: str | os.PathLike[str], recipe_model: type[Recipe], find_mistakes: Callable[[Recipe], list[Mistake]]
) -> RecipeFile:
    """Read and validate a recipe. `dj_assets.pipeline.load_recipe` calls this with what the stages add."""
    label, document, whole = os.fspath(path), Document(), Path(os.path.abspath(path))
    translation, mistakes = None, list[Mistake]()
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{label}: {error.strerror}. Name a recipe file; `dj-assets init DIR` writes one.") from None
    try:
        if is_data_juicer(data := document.parse(content)):
            translation = Translation(data, whole.parent)
            data, document.origins, mistakes = translation.data, translation.origins, translation.mistakes
        recipe = recipe_model.model_validate(data, context={"folder": whole.parent})
    except yaml.YAMLError as error:
        raise _syntax_error(label, content, error) from None
    except ValidationError as error:
        raise _report(label, document, mistakes + _explain_all(error.errors())) from None
    except Mistake as mistake:
        raise _report(label, document, [mistake]) from None
    if mistakes := mistakes or find_mistakes(recipe):
        raise _report(label, document, mistakes)
    if translation is None:
        return RecipeFile(recipe, whole, label, content, document, whole.parent)
    notes = tuple(_placed(label, document, translation.notes))
    return RecipeFile(recipe, whole, label, content, document, translation.base, data, notes)


def _report(label: str, document: Document, mistakes: Iterable[Mistake]) -> UserError:
    return UserError("\n".join(_placed(label, document, mistakes)))


def _placed(label: str, document: Document, mistakes: Iterable[Mistake]) -> list[str]:
    placed = sorted(((document.origin(each.at), each) for each in mistakes), key=lambda pair: document.line(pair[0]))
    return [f"{label}:{document.line(place)}: {_spell(place)}{mistake}" for place, mistake in placed]


def _spell(place: Place) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    return f"{path}: " if path else ""


def _explain_all(errors: list[ErrorDetails]) -> list[Mistake]:
    # A list whose only item is wrong is also reported as too short.
    return [_explain(error) for error in errors if error["type"] != "too_short" or not error["input"]]


def _explain(error: ErrorDetails) -> Mistake:
    place = tuple(part for part in error["loc"] if part != "[key]")
    context, given = error.get("ctx", {}), error["input"]
    if isinstance(cause := context.get("error"), Mistake):
        return Mistake(str(cause), *place, *cause.at)
    if error["type"] == "missing":
        return Mistake(f'"{place[-1]}" is missing. Add it.', *place[:-1])
    if given in (None, "", [], {}):
        return Mistake("this is empty. Fill it in, or remove it.", *place)
    if error["type"] == "literal_error":
        return Mistake(
            unknown_name_message("choice", str(given), re.findall(r"-?\w+(?<!\bor)", context["expected"])), *place
        )
    found = "a mapping" if isinstance(given, dict) else "a list" if isinstance(given, list) else f'"{given}"'
    expected = EXPECTED.get(error["type"]) or error["msg"].replace("Input should be", "a value that is")
    return Mistake(f"found {found}. Write {expected}.", *place)


def _syntax_error(label: str, content: bytes, error: yaml.YAMLError) -> UserError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return UserError(f"{label}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    line = b"".join(content.splitlines()[error.problem_mark.line :][:1])
    if b"\t" in line:
        advice = "Use spaces, not tabs."
    elif b"${" in line or b"*" in line:
        advice = "Put quotes around a value that has ${...} or * in it."
    else:
        advice = "Check the indentation, brackets and quotes here and just above."
    return UserError(f"{label}:{error.problem_mark.line + 1}: this is not valid YAML: {error.problem}. {advice}")
