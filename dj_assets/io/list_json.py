"""Reads a JSON document of any size in small parts, such as an evaluation set that is one object.

Python's parser does the parsing, so a large document may hold what a small one may, such as `NaN`, which streaming
parsers refuse. Only an array or an object that does not fit in the buffer is taken apart here, into its items.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from dj_assets.io.list_text import CHUNK_BYTES, ListText
from dj_resources.errors import UserError

JsonPath = tuple[str | int, ...]
"""The keys and array indexes that lead to a value."""

DECODER = json.JSONDecoder()
NOT_SPACE = re.compile(r"[^ \t\n\r]")
PLAIN_STRING = r'"[^"\\\x00-\x1f]*+"'
PLAIN_STRINGS = re.compile(rf"{PLAIN_STRING}(?:[ \t\n\r]*+,[ \t\n\r]*+{PLAIN_STRING})*+")
"""Matches consecutive items that are strings without escapes. Parsing them in one go makes long lists much faster."""
LONGEST_ESCAPE = len(r"\ud83d\ude00")
MAX_SPLIT_DEPTH = 100
"""How many arrays and objects that are each larger than the buffer may lie within one another."""


class Items(list[Any]):
    """Consecutive items of an array, which come with the path of the first."""


def json_parts(text: ListText) -> Iterator[tuple[JsonPath, Any]]:
    """Yield values and `Items` that together make up the text's JSON, in order, each with its path."""
    return _Parser(text).all_parts()


def nest(path: JsonPath, value: Any) -> Any:
    """Return a part inside the arrays and objects that its path leads through, as their only content."""
    if isinstance(value, Items):
        path = path[:-1]
    for key in reversed(path):
        value = [value] if isinstance(key, int) else {key: value}
    return value


def starts_with_several_values(text: ListText) -> bool:
    try:
        _, end = DECODER.raw_decode(text.start, len(text.start) - len(text.start.lstrip()))
    except (ValueError, RecursionError):
        return False  # The first value is long, or it has a mistake, which `json_parts` reports.
    return NOT_SPACE.search(text.start, end) is not None


def json_error(name: str, first_line: int, error: Exception) -> UserError:
    """Return the error for JSON that starts on `first_line` and cannot be parsed."""
    if isinstance(error, json.JSONDecodeError):
        return UserError(f"{name}:{first_line + error.lineno - 1}: this is not valid JSON: {error.msg}.")
    return UserError(f"{name}:{first_line}: this JSON cannot be read: {error}.")


class _Parser:
    def __init__(self, text: ListText) -> None:
        self._text = text
        self._chunks = text.chunks()
        self._buffer = ""
        self._position = 0
        self._first_line = 1
        """The line on which the buffer starts."""
        self._is_at_end = False
        """Whether the buffer reaches to the end of the text."""

    def all_parts(self) -> Iterator[tuple[JsonPath, Any]]:
        try:
            yield from self._parts(())
            while self._peek():
                yield from self._parts(())
        except (ValueError, RecursionError) as error:
            raise json_error(self._text.name, self._first_line, error) from None

    def _parts(self, path: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
        """Yield the next value: whole if it ends within the buffer, and otherwise item by item."""
        opening = self._peek()
        if opening not in ("[", "{"):
            yield path, self._read_scalar()
            return
        try:
            value, self._position = DECODER.raw_decode(self._buffer, self._position)
        except json.JSONDecodeError:
            if self._is_at_end or len(path) > MAX_SPLIT_DEPTH:
                raise
        else:
            yield path, value
            return
        yield from self._items(path, opening)

    def _items(self, path: JsonPath, opening: str) -> Iterator[tuple[JsonPath, Any]]:
        closing = "]" if opening == "[" else "}"
        self._position += 1
        index = 0
        while self._peek() != closing:
            if index > 0:
                self._skip(",")
            if opening == "[" and (strings := self._read_plain_strings()):
                yield (*path, index), strings
                index += len(strings)
                continue
            key = index if opening == "[" else self._read_key()
            yield from self._parts((*path, key))
            index += 1
        self._position += 1

    def _read_plain_strings(self) -> Items:
        self._peek()
        match = PLAIN_STRINGS.match(self._buffer, self._position)
        if match is None:
            return Items()
        self._position = match.end()
        return Items(json.loads(f"[{match[0]}]"))

    def _read_key(self) -> str:
        if self._peek() != '"':
            raise self._error("Expecting property name enclosed in double quotes")
        key: str = self._read_scalar()
        self._skip(":")
        return key

    def _read_scalar(self) -> Any:
        while True:
            try:
                value, self._position = DECODER.raw_decode(self._buffer, self._position)
                return value
            except json.JSONDecodeError as error:
                is_cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - LONGEST_ESCAPE
                if self._is_at_end or not is_cut_short:
                    raise
            self._read_more()
            self._text.check_record_size(len(self._buffer) - CHUNK_BYTES, self._first_line)

    def _skip(self, delimiter: str) -> None:
        if self._peek() != delimiter:
            raise self._error(f"Expecting '{delimiter}' delimiter")
        self._position += 1

    def _peek(self) -> str:
        """Move past white space, and return the next character, or nothing at the end of the text.

        Afterwards the buffer holds at least half a chunk from that character on, so that no number is cut short.
        """
        while True:
            match = NOT_SPACE.search(self._buffer, self._position)
            self._position = match.start() if match else len(self._buffer)
            if self._is_at_end or len(self._buffer) - self._position > CHUNK_BYTES // 2:
                return match[0] if match else ""
            self._read_more()

    def _read_more(self) -> None:
        """Drop what has been parsed from the buffer, and add a chunk to it."""
        chunk = next(self._chunks, "")
        self._is_at_end = not chunk
        self._first_line += self._buffer.count("\n", 0, self._position)
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0

    def _error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._buffer, self._position)
