"""Turns what is wrong with a recipe into messages that give the line, the cause and the cure.

A place is the keys and list indexes that lead to a setting, and `label` is the recipe's path as the user gave it.
"""

import re
from collections.abc import Iterable
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dj_assets.recipe.document import YamlDocument
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message
from dj_resources.errors import UserError

EXPECTED_BY_ERROR_TYPE = {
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
MISTAKES_SHOWN = 50
LITERAL_CHOICE = re.compile(r"-?\b(?!or\b)\w+")
"""Finds the choices in Pydantic's wording of a `Literal`, such as "'next' or -1"."""


def recipe_error(label: str, document: YamlDocument, mistakes: Iterable[RecipeError]) -> UserError:
    lines = locate_mistakes(label, document, mistakes)
    if len(lines) > MISTAKES_SHOWN:
        lines[MISTAKES_SHOWN:] = [f"{label}: there are {len(lines):,} mistakes in all."]
    return UserError("\n".join(lines))


def locate_mistakes(label: str, document: YamlDocument, mistakes: Iterable[RecipeError]) -> list[str]:
    """Return a line such as `recipe.yaml:7: datasets.web.source: ...` for each mistake, in the order of the file."""
    located = []
    for mistake in mistakes:
        place = document.origin(mistake.at)
        line = document.line(place)
        position = f"{label}:{line}" if document.has_lines else label
        located.append((line, f"{position}: {_place_prefix(place)}{mistake}"))
    # A mistake in a named list of filters is found wherever the list is used.
    return list(dict.fromkeys(message for _, message in sorted(located, key=lambda pair: pair[0])))


def _place_prefix(place: KeyPath) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    return f"{path}: " if path else ""


def explain_validation_error(error: ValidationError) -> list[RecipeError]:
    """Put each of Pydantic's errors in the words of someone who writes YAML."""
    mistakes = []
    for details in error.errors():
        # A list whose only item is wrong is also reported as too short, which would mislead.
        if details["type"] == "too_short" and details["input"]:
            continue
        mistakes.append(_explain(details))
    return mistakes


def _explain(details: ErrorDetails) -> RecipeError:
    place = tuple(part for part in details["loc"] if part != "[key]")
    error_context = details.get("ctx", {})
    value = details["input"]
    cause = error_context.get("error")
    if isinstance(cause, RecipeError):
        return RecipeError(str(cause), *place, *cause.at)
    if details["type"] == "missing":
        return RecipeError(f'"{place[-1]}" is missing. Add it.', *place[:-1])
    if value in (None, "", [], {}):
        return RecipeError("this is empty. Fill it in, or remove it.", *place)
    if details["type"] == "literal_error":
        choices = LITERAL_CHOICE.findall(error_context["expected"])
        return RecipeError(unknown_name_message("choice", str(value), choices), *place)
    pydantic_wording = details["msg"].replace("Input should be", "a value that is")
    expected = EXPECTED_BY_ERROR_TYPE.get(details["type"], pydantic_wording)
    return RecipeError(f"found {_describe_value(value)}. Write {expected}.", *place)


def _describe_value(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    return f'"{value}"'


def syntax_error(label: str, content: bytes, error: yaml.YAMLError) -> UserError:
    """Return an error for a file that is not YAML, with a guess at the cause from the line that failed."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return UserError(f"{label}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    lines = content.splitlines()
    index = error.problem_mark.line
    line = lines[index] if index < len(lines) else b""
    if b"\t" in line:
        advice = "Use spaces, not tabs."
    elif b"${" in line or b"*" in line:
        advice = "Put quotes around a value that has ${...} or * in it."
    else:
        advice = "Check the indentation, brackets and quotes here and just above."
    return UserError(f"{label}:{index + 1}: this is not valid YAML: {error.problem}. {advice}")
