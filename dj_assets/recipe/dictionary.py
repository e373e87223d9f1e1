"""Turns a recipe that is a Python dictionary into the plain data that the same recipe in YAML would give.

So numbers and booleans become strings, for the settings to convert, and `${VARIABLES}` are filled in. Each function or
class becomes a name such as `__main__:is_polite`, which `import_object` resolves. A second one of that name gets
`#2`, which stays out of fingerprints. The settings of such a function keep their types.
"""

import datetime
import enum
import functools
import inspect
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from dj_assets.importing import GivenObject, is_import_path, public_name
from dj_assets.recipe.document import MAX_DEPTH, YamlDocument
from dj_assets.recipe.yaml_limits import PLACE_PARTS_SHOWN
from dj_assets.settings import KeyPath, RecipeError

LEAST_DEPTH_OF_CODE = 3
"""A key with a dot that is nearer to the top is the name of a dataset or the like, and not an import path."""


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
        self._convert_dictionary(recipe, (), lambda target, place: _import_path_of(target))
        return self._convert_dictionary(recipe, (), self._name_object)

    def _convert_value(self, value: Any, place: KeyPath, name_object: Callable[[Any, KeyPath], str]) -> Any:
        _check_depth(place)
        value = _as_builtin(value)
        if value is None:
            return None
        if isinstance(value, str):
            self._texts.add(value)
            return self._fill_variables(str(value), is_quoted=True, place=place)
        if isinstance(value, Mapping):
            return self._convert_dictionary(value, place, name_object)
        if _is_list(value):
            return [self._convert_value(item, (*place, index), name_object) for index, item in enumerate(value)]
        if callable(value):
            return name_object(value, place)
        if isinstance(value, float) and not math.isfinite(value) and name_object is _refuse_callable:
            return value  # As text it would reach the function as "inf".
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
            has_settings = isinstance(value, Mapping)
            if has_settings and callable(key):
                converted[name] = self._convert_settings(key, value, (*place, name))
            elif has_settings and is_import_path(name) and len(place) >= LEAST_DEPTH_OF_CODE:
                converted[name] = self._convert_value(value, (*place, name), _refuse_callable)
            else:
                converted[name] = self._convert_value(value, (*place, name), name_object)
        return converted

    def _convert_settings(self, target: Any, settings: Mapping[Any, Any], place: KeyPath) -> dict[str, Any]:
        text_parameters = _text_parameters(target)
        converted = {}
        for key, value in settings.items():
            name = _as_text(_as_builtin(key), place)
            if name in text_parameters:
                converted[name] = self._convert_value(value, (*place, name), _refuse_callable)
            else:
                converted[name] = self._keep_setting(value, (*place, name))
        return converted

    def _keep_setting(self, value: Any, place: KeyPath) -> Any:
        """Return a setting of a callable that the dictionary holds. No YAML has to match, so it keeps its type."""
        _check_depth(place)
        if isinstance(value, enum.Enum):
            self._keep_setting(value.value, place)  # This refuses a value that no fingerprint can hold.
        if isinstance(value, datetime.date | Path | enum.Enum) or _is_plain_pattern(value):
            return value
        value = _as_builtin(value)
        if isinstance(value, numbers.Number):
            return value
        if isinstance(value, Mapping):
            settings = {}
            for key, item in value.items():
                key = _as_builtin(key)
                name = _as_text(key, place)
                settings[key if isinstance(key, int | float) else name] = self._keep_setting(item, (*place, name))
            return settings
        if _is_list(value):
            return [self._keep_setting(item, (*place, index)) for index, item in enumerate(value)]
        return self._convert_value(value, place, _refuse_callable)

    def _name_object(self, target: Any, place: KeyPath) -> str:
        usual_name = _import_path_of(target)
        if place[:1] == ("datasets",) and place[2:] == ("source", "format"):
            # A source's fingerprint holds this name in full, so it is made unique without a number.
            usual_name += f"#{place[1]}"
        else:
            for name, given in self.objects.items():
                if given.original is target:
                    return name
        name = usual_name
        number = 1
        while name in self.objects or name in self._texts:
            number += 1
            name = f"{usual_name}#{number}"
        # A model's replies are stored by its `identity`, so the code of its backend needs no hash.
        is_backend = place[:1] == ("models",)
        try:
            self.objects[name] = GivenObject(target, needs_hash=not is_backend)
        except RecipeError as mistake:
            raise RecipeError(f"{public_name(name)}: {mistake}", *place) from None
        return name


def _check_depth(place: KeyPath) -> None:
    if len(place) > MAX_DEPTH:
        raise RecipeError("this is nested too deeply. Does it contain itself?", *place[:PLACE_PARTS_SHOWN])


def _text_parameters(target: Any) -> set[str]:
    """Return the names of the parameters that ask for a string, by their annotation or else by their default."""
    try:
        parameters = inspect.signature(target).parameters.values()
    except ValueError:  # `GivenObject` reports this.
        return set()
    names = set()
    for parameter in parameters:
        is_annotated = parameter.annotation is not parameter.empty
        wanted = parameter.annotation if is_annotated else type(parameter.default)
        if wanted in (str, str | None, "str", "str | None"):
            names.add(parameter.name)
    return names


def _refuse_callable(target: Any, place: KeyPath) -> str:
    raise RecipeError("a setting cannot be a function or a class. Bind it with functools.partial instead.", *place)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _is_plain_pattern(value: Any) -> bool:
    return isinstance(value, re.Pattern) and value.flags == re.UNICODE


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
    if _is_plain_pattern(value):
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
