"""Turns a recipe that is a Python dictionary into the plain data that the same recipe in YAML would give.

So numbers and booleans become strings, for the settings to convert, and `${VARIABLES}` are filled in. Each function or
class becomes a name such as `__main__:is_polite`, which `import_object` resolves.
"""

import datetime
import enum
import functools
import inspect
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from dj_assets.importing import GivenObject
from dj_assets.recipe.document import MAX_DEPTH, YamlDocument
from dj_assets.recipe.yaml_limits import PLACE_PARTS_SHOWN
from dj_assets.settings import KeyPath, RecipeError


class DictionaryDocument(YamlDocument):
    """Converts one dictionary, which it leaves as it is."""

    has_lines = False

    def __init__(self) -> None:
        super().__init__()
        self.objects: dict[str, GivenObject] = {}
        """The recipe's functions and classes, by the names that stand in their place."""
        self._texts: set[str] = set()

    def convert(self, recipe: Mapping[Any, Any]) -> dict[str, Any]:
        # The first pass finds the import paths that are written out, so that no object gets the name of one.
        self._convert_dictionary(recipe, (), lambda target, place: str(id(target)))
        return self._convert_dictionary(recipe, (), self._name_object)

    def _convert_value(self, value: Any, place: KeyPath, name_object: Callable[[Any, KeyPath], str]) -> Any:
        if len(place) > MAX_DEPTH:
            raise RecipeError("this is nested too deeply. Does it contain itself?", *place[:PLACE_PARTS_SHOWN])
        value = _as_builtin(value)
        if value is None:
            return None
        if isinstance(value, str):
            self._texts.add(value)
            return self._fill_variables(str(value), is_quoted=True, place=place)
        if isinstance(value, Mapping):
            return self._convert_dictionary(value, place, name_object)
        if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
            return [self._convert_value(item, (*place, index), name_object) for index, item in enumerate(value)]
        if callable(value):
            return name_object(value, place)
        return _as_text(value, place)

    def _convert_dictionary(
        self, mapping: Mapping[Any, Any], place: KeyPath, name_object: Callable[[Any, KeyPath], str]
    ) -> dict[str, Any]:
        converted = {}
        for key, value in mapping.items():
            if callable(key):
                name = name_object(key, place)
            else:
                name = _as_text(_as_builtin(key), place)
                self._texts.add(name)
            if name in converted:
                raise RecipeError("this key is given twice. Remove one.", *place, name)
            converted[name] = self._convert_value(value, (*place, name), name_object)
        return converted

    def _name_object(self, target: Any, place: KeyPath) -> str:
        for name, given in self.objects.items():
            if given.original is target:
                return name
        usual_name = _import_path_of(target)
        name = usual_name
        number = 1
        while name in self.objects or name in self._texts:
            number += 1
            name = f"{usual_name}_{number}"
        # A model's replies are stored by its `identity`, so the code of its backend needs no hash.
        is_backend = place[:1] == ("models",)
        try:
            self.objects[name] = GivenObject(target, needs_hash=not is_backend)
        except RecipeError as mistake:
            raise RecipeError(f"{name}: {mistake}", *place) from None
        return name


def _as_builtin(value: Any) -> Any:
    """Return a path, a set, an enum's member, or an array or scalar of NumPy's as the nearest value that YAML has."""
    if isinstance(value, type):
        return value
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    if isinstance(value, re.Pattern) and value.flags == re.UNICODE:
        return value.pattern
    for method in ("tolist", "to_list"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return value


def _as_text(value: Any, place: KeyPath) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str | numbers.Number):
        return str(value)
    raise RecipeError(
        f"found an object of the class {type(value).__name__}. Write a string, a number, a boolean, a path, a list, a"
        " dictionary, a function or a class. A class takes its settings as {TheClass: {setting: value}}.",
        *place,
    )


def _import_path_of(target: Any) -> str:
    while isinstance(target, functools.partial):
        target = target.func
    named = target if inspect.isroutine(target) or hasattr(target, "__name__") else type(target)
    return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__name__.strip('<>')}"
