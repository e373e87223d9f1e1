"""Settings written back as plain data, as a dataset card shows them: without defaults, and without this machine."""

import re
from typing import Any

from pydantic import BaseModel

from dj_assets.filters import Rule
from dj_assets.recipe.member_settings import Range
from dj_assets.recipe.named_settings import NamedSettings

ABSOLUTE = re.compile(r"(?:/|~/|\w+://)(?:[^/*?\[]*/(?=[^/*?\[]+(?:/|$)))*")
"""The start of an absolute path or a URL, up to its last part that has no wildcard."""
NO_PATHS = re.compile("pattern|prompt|system|ignore|replace|subflavors|parameters|names")


def serialize(value: Any, key: str = "") -> Any:
    if isinstance(value, Range):
        ends = [value.first, "end" if value.last is None else value.last]
        return ends if value.is_absolute else [f"{share * 100:.12g}%" for share in (value.low, value.high)]
    if isinstance(value, BaseModel):
        return _settings(value)
    if isinstance(value, dict):
        items = {name: serialize(item, key) for name, item in value.items()}
        return list(items.values()) if 0 in items else items
    if isinstance(value, list | tuple | set | frozenset):
        found = [serialize(item, key) for item in value]
        return found if isinstance(value, list | tuple) else sorted(found, key=repr)
    if value is None or isinstance(value, bool) or (isinstance(value, float) and key == "subflavors"):
        return value
    if isinstance(value, int | float):
        return int(value) if abs(value) < 2**63 and value == int(value) else value
    start = None if NO_PATHS.search(key) else ABSOLUTE.match(str(value))
    return f".../{str(value)[start.end() :]}" if start else str(value)


def _settings(settings: BaseModel) -> Any:
    given = {
        field.alias or name: serialize(value, name)
        for name, field in type(settings).model_fields.items()
        if (value := getattr(settings, name)) != field.get_default(call_default_factory=True)
    }
    given = serialize(settings.model_extra or {}) | given
    if isinstance(settings, Rule | NamedSettings):
        return {serialize(settings.name): given} if given else serialize(settings.name)
    return given
