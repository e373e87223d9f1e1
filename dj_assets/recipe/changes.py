"""Says which settings differ between two recipes, with their old and new values."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from dj_assets.filters import Rule
from dj_assets.recipe.loading import RecipeFile
from dj_assets.recipe.member_settings import Range
from dj_assets.recipe.named_settings import NamedSettings
from dj_assets.recipe.serialize import serialize
from dj_assets.store.hashing import hash_json

VALUE_CHARS = 60
HIDDEN = "hidden:"
"""Starts the hash that stands for a text from the environment, which may be a key."""
MODEL_SETTINGS = ("local", "revision", "model", "tokenizer")


def plain_settings(file: RecipeFile, name: str, sections: Sequence[str], models: Sequence[str]) -> dict[str, Any]:
    """Some sections of a dataset or a blend, and some models, as plain data that includes the defaults."""
    recipe = file.recipe
    owner = recipe.datasets.get(name) or recipe.blends[name]
    given = {section: getattr(owner, section) for section in sections if hasattr(owner, section)}
    if name in recipe.datasets and "splits" in given:
        given["splits"] = recipe.splits(name)
    for model in models:
        given[f"models.{model}"] = {key: getattr(recipe.models[model], key) for key in MODEL_SETTINGS}
    secrets = file.document.environment_values
    return {section.rstrip("_"): _plain(value, section, secrets) for section, value in given.items()}


def _plain(value: Any, key: str, secrets: Collection[str]) -> Any:
    if isinstance(value, BaseModel) and not isinstance(value, Range):
        fields = {field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()}
        settings = _plain(fields | (value.model_extra or {}), key, secrets)
        return {value.name: settings} if isinstance(value, NamedSettings) else settings
    if isinstance(value, dict) and 0 not in value:
        return {str(name): _plain(item, str(name), secrets) for name, item in value.items()}
    if isinstance(value, list | tuple | dict):
        items = list(value.values() if isinstance(value, dict) else value)
        plain_items = [_plain(item, key, secrets) for item in items]
        if items and isinstance(items[0], Rule):
            return dict(zip(_numbered([rule.name for rule in items]), plain_items, strict=True))
        return plain_items
    text = serialize(value, key)
    if isinstance(text, str) and any(secret in text for secret in secrets):
        return _hidden(text)
    return text


def _hidden(value: Any) -> Any:
    """Hides every text, so that one compares equal to itself whether it was hidden or not."""
    if isinstance(value, list):
        return list(map(_hidden, value))
    return HIDDEN + hash_json(value) if isinstance(value, str) and not value.startswith(HIDDEN) else value


def _numbered(names: Sequence[str]) -> list[str]:
    """A name that comes again gets a number, as in `length#2`."""
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name}#{count}" for name, count in zip(names, counts, strict=True)]


def describe_changes(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """Compares two results of `plain_settings`."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _changes_in_mapping(old, new, place)
    elif _are_lists_of_mappings(old, new) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from describe_changes(old_item, new_item, f"{place}[{index}]")
    elif _are_lists_of_mappings(old, new):
        yield f"{place} went from {len(old)} to {len(new)} items"
    elif _hidden(old) != _hidden(new):
        shown_old, shown_new = _shown(old), _shown(new)
        if shown_old == shown_new or HIDDEN in json.dumps([old, new]):
            yield f"{place} changed"
        else:
            yield f"{place} changed from {shown_old} to {shown_new}"


def _changes_in_mapping(old: dict[str, Any], new: dict[str, Any], place: str) -> Iterator[str]:
    for key in {**old, **new}:
        inner = f"{place}.{key}" if place else key
        if key not in old:
            yield f"{inner} was added"
        elif key not in new:
            yield f"{inner} was removed"
        else:
            yield from describe_changes(old[key], new[key], inner)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield f"the order of {place} changed"


def _are_lists_of_mappings(*values: Any) -> bool:
    return all(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item not in (None, [], {})}
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= VALUE_CHARS else f"{text[:VALUE_CHARS]}…"
