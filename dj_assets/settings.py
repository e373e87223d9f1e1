"""`Settings`, the base class of every section of a recipe, and the error that its validators raise.

A setting has up to three names. Its *key* is what a recipe writes. Its *attribute* is what Python code reads, and
differs from the key only if the field has an alias. Its *hashed name* is what goes into a fingerprint, the hash that a
result is stored under. The hashed name is the key, unless `Settings.hashed_names` says otherwise, so an attribute can
be renamed without making any stored result stale.
"""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import to_jsonable_python

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value in a recipe, such as `("datasets", "web", "filter", 0)`."""

SUGGESTION_SIMILARITY = 0.65
"""How alike a known name and a misspelt one have to be, from 0 to 1, for the known one to be suggested."""


class RecipeError(ValueError):
    """An error that the user can fix in the recipe. Whoever catches it adds the recipe's file and line.

    `at` is the path from the value that is being validated to the part of it that is wrong.
    """

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: KeyPath = at


def quoted(names: Iterable[str]) -> str:
    """Return the names in double quotes and separated by commas, for a message."""
    return ", ".join(f'"{name}"' for name in names)


def unknown_name_message(what: str, name: str, known: Iterable[str]) -> str:
    """Return a message that says `name` is unknown, and suggests the nearest known name or else lists them all."""
    known_names = list(known)
    similar = get_close_matches(name.lower(), known_names, n=1, cutoff=SUGGESTION_SIMILARITY)
    if similar:
        advice = f'Did you mean "{similar[0]}"?'
    elif known_names:
        advice = f"Choose from {quoted(known_names)}."
    else:
        advice = "There are none to choose from."
    return f'no {what} is called "{name}". {advice}'


class Settings(BaseModel):
    """A frozen section of a recipe, which refuses keys that it does not know.

    The docstring under each field is its description in the reference and the schema, which `make reference` writes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    short_form: ClassVar[Any] = None
    """The type of the short form that `expand_short_form` accepts, for the schema."""
    hashed_names: ClassVar[Mapping[str, str]] = {"from": "from_"}
    """Maps a key to its hashed name, where stored fingerprints were made with another name than the key."""
    hashed_if_set: ClassVar[frozenset[str]] = frozenset()
    """The attributes that are hashed only where they differ from their defaults, so that adding such a setting makes no
    stored result stale."""

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, data: Any) -> Any:
        data = cls.expand_short_form(data)
        if isinstance(data, dict):
            known_keys = [field.alias or attribute for attribute, field in cls.model_fields.items()]
            for key in data:
                if key not in known_keys:
                    raise RecipeError(unknown_name_message("setting", key, known_keys), key)
        return data

    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        """Return the mapping that a short form stands for, such as `{path: ...}` for a lone path, or else `data`."""
        return data

    def dump(self, *names: str) -> dict[str, Any]:
        """Return the named settings, or all of them, as JSON values by their hashed names, for a fingerprint.

        An unknown name raises KeyError, so that a setting cannot drop out of a fingerprint unnoticed. A section that is
        nested in this one keeps its attribute names: to hash it, call its own `dump`.
        """
        hashed_name_of = self._hashed_name_by_attribute()
        attribute_of = {hashed_name: attribute for attribute, hashed_name in hashed_name_of.items()}
        named_attributes = {attribute_of[name] for name in names}
        values = self.model_dump(include=named_attributes or None, exclude=self.unhashed_defaults())
        # A user's rule may dump more than its fields, such as a computed one.
        renamed = {hashed_name_of.get(attribute, attribute): value for attribute, value in values.items()}
        dumped: dict[str, Any] = to_jsonable_python(_with_sorted_sets(renamed), bytes_mode="hex")
        return dumped

    def unhashed_defaults(self) -> set[str]:
        """Return those of `hashed_if_set` that have their defaults."""
        fields = type(self).model_fields
        defaults = {name: fields[name].get_default(call_default_factory=True) for name in self.hashed_if_set}
        return {name for name, default in defaults.items() if getattr(self, name) == default}

    @classmethod
    def _hashed_name_by_attribute(cls) -> dict[str, str]:
        keys = {attribute: field.alias or attribute for attribute, field in cls.model_fields.items()}
        return {attribute: cls.hashed_names.get(key, key) for attribute, key in keys.items()}


def nested_settings(value: Any) -> Iterator[Settings]:
    """Yield every section of settings in a value, at any depth, in the order of the recipe."""
    if isinstance(value, Settings):
        yield value
        value = dict(value)
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple):
        for item in value:
            yield from nested_settings(item)


def _with_sorted_sets(value: Any) -> Any:
    """Return `value` with every set in it as a sorted list, because a set's order differs between processes."""
    if isinstance(value, dict):
        return {key: _with_sorted_sets(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_with_sorted_sets, value), key=repr)
    if isinstance(value, list | tuple):
        return [_with_sorted_sets(item) for item in value]
    return value
