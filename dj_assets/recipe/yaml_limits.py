"""Refuses YAML that would exhaust the stack or the memory, before anything is built from it.

PyYAML builds values by recursion, and an *alias* (`*name`) repeats the value that has the *anchor* `&name`, so a small
file can stand for a huge value. The parser's events come without either danger, so the value is measured from those.
"""

from dataclasses import dataclass
from typing import Any

import yaml

from dj_assets.settings import KeyPath, RecipeError

MAX_DEPTH = 100
MAX_REPEATED_VALUES = 200_000
MAX_REPEATED_CHARACTERS = 20_000_000
PLACE_PARTS_SHOWN = 3
TOO_DEEP = "this is nested too deeply. Check the brackets, or write it flatter."


class YamlLimitError(RecipeError):
    def __init__(self, message: str, line: int, place: KeyPath) -> None:
        super().__init__(message, *place)
        self.line = line


@dataclass
class _Size:
    """A value's size, with its aliases written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


@dataclass
class _OpenCollection:
    """A list or a mapping whose end has not been reached."""

    start: yaml.CollectionStartEvent
    size: _Size
    child_count: int = 0
    """In a mapping, the keys and the values both count."""
    last_key: str = ""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.start, yaml.MappingStartEvent)

    @property
    def expects_key(self) -> bool:
        return self.is_mapping and self.child_count % 2 == 0


def load_yaml(content: bytes) -> Any:
    """Return a file's value with YAML's own types. Raise as `check_yaml_limits` does."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    check_yaml_limits(content, loader)
    return yaml.load(content, loader)


def check_yaml_limits(content: bytes, loader: Any) -> None:
    """Raise `YamlLimitError` if the YAML is nested too deeply or repeats too much, and `YAMLError` if it is invalid."""
    meter = _Meter()
    for event in yaml.parse(content, loader):
        meter.add(event)


class _Meter:
    def __init__(self) -> None:
        self._open: list[_OpenCollection] = []
        self._size_by_anchor: dict[str | None, _Size] = {}
        self._repeated = _Size(values=0)

    def add(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(event, 1)
            self._open.append(_OpenCollection(event, _Size(depth=1)))
        elif isinstance(event, yaml.CollectionEndEvent):
            collection = self._open.pop()
            self._finish_value(collection.size, collection.start.anchor)
        elif isinstance(event, yaml.ScalarEvent):
            is_key = bool(self._open) and self._open[-1].expects_key
            if is_key:
                self._open[-1].last_key = event.value
            self._finish_value(_Size(values=0 if is_key else 1, characters=len(event.value)), event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            self._add_alias(event)

    def _add_alias(self, event: yaml.AliasEvent) -> None:
        if any(collection.start.anchor == event.anchor for collection in self._open):
            raise self._error(event, "this is repeated without end. Does an anchor contain itself?")
        size = self._size_by_anchor.get(event.anchor, _Size())  # An unknown anchor is left to the loader to report.
        self._check_depth(event, size.depth)
        self._repeated.values += max(size.values, 1)
        self._repeated.characters += size.characters
        advice = "Repeat less with anchors and aliases."
        if self._repeated.values > MAX_REPEATED_VALUES:
            raise self._error(event, f"the aliases up to here stand for over {MAX_REPEATED_VALUES:,} values. {advice}")
        if self._repeated.characters > MAX_REPEATED_CHARACTERS:
            amount = f"{MAX_REPEATED_CHARACTERS:,} characters"
            raise self._error(event, f"the aliases up to here stand for over {amount}. {advice}")
        self._finish_value(size, anchor=None)

    def _finish_value(self, size: _Size, anchor: str | None) -> None:
        if anchor is not None:
            self._size_by_anchor[anchor] = size
        if self._open:
            parent = self._open[-1]
            parent.child_count += 1
            parent.size.values += size.values
            parent.size.characters += size.characters
            parent.size.depth = max(parent.size.depth, size.depth + 1)

    def _check_depth(self, event: yaml.Event, added_depth: int) -> None:
        if len(self._open) + added_depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)

    def _error(self, event: yaml.Event, message: str) -> YamlLimitError:
        place: list[str | int] = []
        for collection in self._open[:PLACE_PARTS_SHOWN]:
            if collection.expects_key:
                break
            place.append(collection.last_key if collection.is_mapping else collection.child_count)
        assert event.start_mark is not None
        return YamlLimitError(message, event.start_mark.line + 1, tuple(place))
