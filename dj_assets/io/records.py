"""What readers hand over. Lines count from zero; where a format has none, its records stand for them."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays

RAW_CHARS = 1000
NOT_UTF8 = "not UTF-8 (for Windows-1252 or another encoding, set source.encoding)"


class Unreadable(NamedTuple):
    line: int
    reason: str
    raw: str = ""
    """The start of the line."""
    is_fault: bool = True
    """False for what a sound file may hold any amount of, such as a crawl's redirects."""
    lacks: str | None = None
    """The field, if that is what is wrong."""


@dataclass
class Block:
    """Records as JSON Lines. Most formats are turned into these, and those of many small files are scanned as one."""

    data: bytes
    line: Sequence[int] | arrays.Array | None = None
    """Each record's line, unless it is its place in `data`."""
    lines: int | None = None
    """How far the next block's lines are from this one's, unless that is the number in `data`."""
    unreadable: list[Unreadable] = field(default_factory=list)
    media: list[bytes] | None = None

    @classmethod
    def of(cls, records: Iterable[tuple[int, dict[str, Any]] | Unreadable]) -> "Block":
        """From records with their lines in the whole file."""
        lines, encoded, unreadable = [], [], []
        for record in records:
            if isinstance(record, Unreadable):
                unreadable.append(record)
            else:
                lines.append(record[0])
                encoded.append(json.dumps(record[1], ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
        return cls(b"".join(encoded), lines, 0, unreadable)


@dataclass
class Parsed:
    """The records of one batch, as columns."""

    lines: int
    line: arrays.Array
    """The line of each record."""
    columns: dict[str, pa.Array]
    """The fields that the recipe names, null where a record has none."""
    fields: pa.Array | None = None
    """The record's other fields, as a JSON object."""
    unreadable: list[Unreadable] = field(default_factory=list)
    quote: Callable[[int], str] = lambda line: ""
    names: Callable[[int], list[str]] = lambda line: []
    """All the fields that a line has, for a message."""

    def set_aside(self, bad: arrays.Array, reason: str, lacks: str | None = None) -> None:
        if bad.any():
            self.unreadable += [Unreadable(n, reason, self.quote(n), lacks=lacks) for n in self.line[bad].tolist()]
            self.keep(~bad)

    def set_aside_each(self, reasons: dict[int, str]) -> None:
        """By position."""
        if reasons:
            lines = self.line[list(reasons)].tolist()
            self.unreadable += [
                Unreadable(n, why, self.quote(n)) for n, why in zip(lines, reasons.values(), strict=True)
            ]
            self.keep(~np.isin(np.arange(len(self.line)), list(reasons)))

    def keep(self, mask: arrays.Array) -> None:
        kept = arrays.from_numpy(np.flatnonzero(mask))
        self.line = self.line[mask]
        self.columns = {name: column.take(kept) for name, column in self.columns.items()}
        self.fields = None if self.fields is None else self.fields.take(kept)


class Work(NamedTuple):
    """A reader reads in order, and leaves what takes time in these, for any core to do."""

    size: int
    """The bytes that it holds."""
    make: Callable[[], Block | Parsed]

    @classmethod
    def done(cls, block: Block) -> "Work":
        return cls(len(block.data) + sum(map(len, block.media or ())), lambda: block)


def excerpt(raw: bytes) -> str:
    return raw[:RAW_CHARS].decode(errors="backslashreplace").rstrip("\r\n")


def line_getter(block: bytes) -> Callable[[int], bytes]:
    @cache
    def ends() -> list[int]:
        return [-1, *np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")).tolist()]

    return lambda line: block[ends()[line] + 1 : ends()[line + 1]]


def count_lines(block: bytes) -> int:
    if block.find(b"\n") + 1 == len(block) > 0:  # Faster than counting, for a file of one record.
        return 1
    if len(block) < 1 << 14:
        return block.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # Faster, and without the GIL.
