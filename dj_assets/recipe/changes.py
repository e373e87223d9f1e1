"""Says which settings differ between two recipes, with their old and new values."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from dj_assets.filters import Rule
from dj_assets.recipe.loading import RecipeFile
from dj_assets.recipe.member_settings import Range
from dj_assets.recipe.named_settings import NamedSettings
from dj_assets.recipe.serialize import is_numbered, serialize
from dj_assets.settings import Settings
from dj_assets.store.hashing import hash_json

MAX_VALUE_CHARS = 60
HIDDEN = "hidden:"
"""The prefix of a hash that is stored in place of a text that contains an environment variable's value, which may be
a secret."""
MODEL_SETTINGS = ("local", "revision", "model", "tokenizer")
"""The settings of a language model that are compared. The others, such as its URL, change no result."""


def plain_settings(recipe_file: RecipeFile, settings: Mapping[str, Any], models: Sequence[str]) -> dict[str, Any]:
    """Return some settings of a dataset or blend, and those of some models, as JSON data with the defaults."""
    recipe = recipe_file.recipe
    values = dict(settings)
    for model in models:
        values[f"models.{model}"] = {key: getattr(recipe.models[model], key) for key in MODEL_SETTINGS}
    secrets = recipe_file.document.environment_values
    # The attribute `from_` is the recipe's key `from`.
    return {key.rstrip("_"): _to_plain(value, key, secrets) for key, value in values.items()}


def _to_plain(value: Any, key: str, secrets: Collection[str]) -> Any:
    if isinstance(value, BaseModel) and not isinstance(value, Range):
        left_out = value.unhashed_defaults() if isinstance(value, Settings) else set()
        keys = {name: field.alias or name for name, field in type(value).model_fields.items() if name not in left_out}
        fields = {field_key: getattr(value, name) for name, field_key in keys.items()}
        settings = _to_plain(fields | (value.model_extra or {}), key, secrets)
        return {value.name: settings} if isinstance(value, NamedSettings) else settings
    if isinstance(value, dict) and is_numbered(value):
        return _list_to_plain(list(value.values()), key, secrets)
    if isinstance(value, dict):
        return {str(name): _to_plain(item, str(name), secrets) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return _list_to_plain(value, key, secrets)
    plain = serialize(value, key)
    if isinstance(plain, str) and any(secret in plain for secret in secrets):
        return _hide(plain)
    return plain


def _list_to_plain(items: Sequence[Any], key: str, secrets: Collection[str]) -> Any:
    """Rules are put under their names, so that a message can say which was added or changed."""
    plain_items = [_to_plain(item, key, secrets) for item in items]
    if items and isinstance(items[0], Rule):
        return dict(zip(_number_repeats([rule.name for rule in items]), plain_items, strict=True))
    return plain_items


def _number_repeats(names: Sequence[str]) -> list[str]:
    """Give a number to each name that has come before, as in `length#2`."""
    counts = Counter[str]()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return unique_names


def _hide(value: Any) -> Any:
    """Replace a text, or each text in a list, with its hash. A text that is hidden already stays as it is."""
    if isinstance(value, list):
        return [_hide(item) for item in value]
    if isinstance(value, str) and not value.startswith(HIDDEN):
        return HIDDEN + hash_json(value)
    return value


def describe_changes(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """Compare two results of `plain_settings`, and describe each difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _changes_in_mapping(old, new, place)
    elif _is_list_of_mappings(old) and _is_list_of_mappings(new):
        yield from _changes_in_list(old, new, place)
    elif _hide(old) != _hide(new):  # One side may be hidden and the other not, with the same value.
        yield _describe_new_value(old, new, place)


def _changes_in_mapping(old: dict[str, Any], new: dict[str, Any], place: str) -> Iterator[str]:
    for key in old | new:
        inner_place = f"{place}.{key}" if place else key
        if key not in old:
            yield f"{inner_place} was added"
        elif key not in new:
            yield f"{inner_place} was removed"
        else:
            yield from describe_changes(old[key], new[key], inner_place)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield f"the order of {place} changed"


def _is_list_of_mappings(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)


def _changes_in_list(old: list[Any], new: list[Any], place: str) -> Iterator[str]:
    if len(old) != len(new):
        yield f"{place} went from {len(old)} to {len(new)} items"
        return
    for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
        yield from describe_changes(old_item, new_item, f"{place}[{index}]")


def _describe_new_value(old: Any, new: Any, place: str) -> str:
    old_text = _abbreviate(old)
    new_text = _abbreviate(new)
    if old_text == new_text or HIDDEN in json.dumps([old, new]):
        return f"{place} changed"
    return f"{place} changed from {old_text} to {new_text}"


def _abbreviate(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item not in (None, [], {})}
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}…"
