"""YAML as plain data, with the line of every value and with `${VARIABLES}` filled in.

Scalars stay strings, for the models to convert: so a field called `no` or a file called `007` is read as written.
"""

import os
import re
from typing import Any

import yaml

from dj_assets.settings import Mistake, Place
from dj_assets.values import Quoted

VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
MAX_DEPTH = 32
MAX_VALUES = 200_000


class Document:
    def __init__(self) -> None:
        self._lines: dict[Place, int] = {}
        self.origins: dict[Place, Place] = {}
        """For a recipe that was translated, where its parts were written."""
        self.environment_values: set[str] = set()
        """What was filled in from the environment. Any of it may be a key, so no text that has one is shown."""

    def origin(self, place: Place) -> Place:
        for length in range(len(place), 0, -1):
            if place[:length] in self.origins:
                return (*self.origins[place[:length]], *place[length:])
        return () if self.origins and place[:1] == ("datasets",) else place

    def line(self, place: Place) -> int:
        """The line of a value, or of the nearest one around it that was written down."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def parse(self, content: bytes) -> Any:
        root = yaml.compose(content, yaml.SafeLoader)
        return {} if root is None else self._convert(root, ())

    def _convert(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH or len(self._lines) > MAX_VALUES:
            raise Mistake("this is nested or repeated without end. Does an anchor contain itself?", *place[:2])
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if node.tag.endswith(":null"):
            return None
        text = _substitute(node.value, place, self.environment_values)
        return Quoted(text) if getattr(node, "style", None) and text == node.value else text

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise Mistake("a key here is a list or a mapping. Write a plain name.", *place)
            here = (*place, key.value)
            self._lines[here] = key.start_mark.line + 1
            if key.value in own:
                raise Mistake("this key is given twice. Remove one.", *here)
            converted = self._convert(value, here)
            if key.value != "<<":
                own[key.value] = converted
                continue
            for inherited in converted if isinstance(converted, list) else [converted]:
                if not isinstance(inherited, dict):
                    raise Mistake("only a mapping can be merged in.", *here)
                merged = inherited | merged
        return merged | own


def _substitute(text: str, place: Place, used: set[str]) -> str:
    """Fills in the variables, and adds the values that come from the environment to `used`."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if default is None and not os.environ.get(name):
            raise Mistake(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}", *place)
        if not os.environ.get(name):
            return default
        used.add(os.environ[name])
        return os.environ[name]

    return VARIABLE.sub(value, text)
