"""Kinds of value that several settings share."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field
from pydantic_core import SchemaError, SchemaValidator, core_schema

from dj_assets.settings import Mistake

CONTROLLED = ("max_tokens", "messages", "model", "n", "seed", "stream", "temperature")


class Quoted(str):
    """A scalar that the recipe has in quotes."""


def listed(value: Any) -> Any:
    """Lets one item stand for a list of one."""
    return [value] if isinstance(value, str) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]*", name):
        raise Mistake(f'"{name}" will name files and assets. Use only ASCII letters, digits and inner underscores.')
    return name


def _check_location(location: str) -> str:
    if re.match(r"\w+://[^/]*:[^/]*@", location):
        raise Mistake("a password in a URL would reach the logs. Put credentials in the environment.")
    return location


def _check_pattern(pattern: str) -> str:
    try:  # Pydantic has the same engine as Polars, and is loaded already.
        SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError as error:
        cause = str(error).rpartition("error: ")[2]
        raise Mistake(f"this regular expression cannot be used: {cause}. The syntax is Rust's.") from None
    return pattern


def _typed(value: Any) -> Any:
    """No setting converts these, so a number, `true` and `false` are read as such unless they are quoted."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if not isinstance(value, str) or isinstance(value, Quoted):
        return str(value) if isinstance(value, str) else value
    try:
        found = json.loads(f"0{value}" if value.startswith(".") else value.lower(), parse_constant=str)
    except ValueError:
        return value
    return found if isinstance(found, int | float) else value


def _not_ours(parameters: dict[str, Any]) -> dict[str, Any]:
    for name in sorted(parameters.keys() & CONTROLLED):
        raise Mistake("dj-assets sets this. Use the setting of that name beside parameters, or remove it.", name)
    return parameters


Plain = Annotated[dict[str, Any], BeforeValidator(_typed)]
Parameters = Annotated[Plain, AfterValidator(_not_ours)]
Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
Location = Annotated[Text, AfterValidator(_check_location)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(listed), Field(min_length=1)]
Pattern = Annotated[Text, AfterValidator(_check_pattern)]
Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[ByteSize, Field(gt=0)]
