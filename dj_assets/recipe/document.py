"""Parses a recipe's YAML into plain data, fills in `${VARIABLES}`, and remembers the line of every value.

Scalars stay strings, for the settings to convert, so that a field called `no` or a file called `007` is read as it is
written. A *place* is the keys and list indexes that lead to a value.
"""

import os
import re
from typing import Any

import yaml

from dj_assets.recipe.yaml_limits import PLACE_PARTS_SHOWN, TOO_DEEP, YamlLimitError, check_yaml_limits
from dj_assets.settings import KeyPath, RecipeError
from dj_assets.values import Quoted

VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
"""`${NAME}`, `${NAME:-default}`, or `$${`, which stands for a literal `${`."""
MERGE_KEY = "<<"
"""The YAML key that copies the entries of another mapping into this one."""

MAX_DEPTH = 32
MAX_VALUES = 200_000


class YamlDocument:
    """Parses one YAML file, and afterwards says where its values were written."""

    has_lines = True

    def __init__(self) -> None:
        self._lines: dict[KeyPath, int] = {}
        self.origins: dict[KeyPath, KeyPath] = {}
        """For a Data-Juicer recipe, maps places in its translation to places in the file."""
        self.list_origins: dict[KeyPath, KeyPath] = {}
        """Maps each rule's place, once the named lists of filters are written out, to its place in the file."""
        self.environment_values: set[str] = set()
        """The values that came from the environment. Any may be a secret, so no text that has one is shown."""

    def origin(self, place: KeyPath) -> KeyPath:
        """Return the place in the file that a place in the recipe came from. They usually are the same."""
        origins = self.origins or self.list_origins
        for length in range(len(place), 0, -1):
            prefix = place[:length]
            if prefix in origins:
                return (*origins[prefix], *place[length:])
        if self.origins and place[:1] == ("datasets",):
            return ()  # The translation made this up, so only the file as a whole can be pointed at.
        return place

    def line(self, place: KeyPath) -> int:
        """Return the line of a value, or of the nearest one around it that the file has."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def parse(self, content: bytes) -> Any:
        try:
            check_yaml_limits(content, yaml.SafeLoader)
        except YamlLimitError as error:
            self._lines[error.at] = error.line
            raise
        root = yaml.compose(content, yaml.SafeLoader)
        return {} if root is None else self._convert(root, ())

    def _convert(self, node: yaml.Node, place: KeyPath) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH:
            raise RecipeError(TOO_DEEP, *place[:PLACE_PARTS_SHOWN])
        if len(self._lines) > MAX_VALUES:
            message = f"there are over {MAX_VALUES:,} values up to here. Split the file, or name files by a pattern."
            raise RecipeError(message, *place[:PLACE_PARTS_SHOWN])
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, place)
        if node.tag.endswith(":null"):
            return None
        return self._fill_variables(node.value, is_quoted=bool(getattr(node, "style", None)), place=place)

    def _fill_variables(self, written: str, is_quoted: bool, place: KeyPath) -> str:
        text = VARIABLE.sub(lambda match: self._variable_value(match, place), written)
        # A variable's value may be a number even in quotes, which YAML often needs around `${...}`.
        return Quoted(text) if is_quoted and text == written else text

    def _convert_mapping(self, node: yaml.MappingNode, place: KeyPath) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise RecipeError("a key here is a list or a mapping. Write a plain name.", *place)
            key = key_node.value
            key_place = (*place, key)
            self._lines[key_place] = key_node.start_mark.line + 1
            if key in explicit:
                raise RecipeError("this key is given twice. Remove one.", *key_place)
            value = self._convert(value_node, key_place)
            if key == MERGE_KEY:
                inherited = _merge(inherited, value, key_place)
            else:
                explicit[key] = value
        return inherited | explicit

    def _variable_value(self, match: re.Match[str], place: KeyPath) -> str:
        """Return what a match of `VARIABLE` stands for. A variable that is empty counts as not set."""
        name, default = match.groups()
        if name is None:
            return "${"
        value = os.environ.get(name)
        if value:
            self.environment_values.add(value)
            return value
        if default is None:
            raise RecipeError(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}", *place)
        return default


def _merge(inherited: dict[str, Any], value: Any, place: KeyPath) -> dict[str, Any]:
    """Return `inherited` with the mapping, or list of mappings, under a merge key added. The earliest value wins."""
    mappings = value if isinstance(value, list) else [value]
    for mapping in mappings:
        if not isinstance(mapping, dict):
            raise RecipeError("only a mapping can be merged in.", *place)
        inherited = mapping | inherited
    return inherited
