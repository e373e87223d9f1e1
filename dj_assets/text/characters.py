"""Texts as one array of code points, and tables that say what each code point is."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.kernels import kernel

POINTS = 0x110000


class Characters(NamedTuple):
    points: Array
    bounds: Array
    """Where each text starts, and then where the last one ends."""

    @classmethod
    def of(cls, texts: pl.Series) -> "Characters":
        data, offsets = arrays.utf8(texts)
        points, bounds = np.empty(len(data), np.uint32), np.zeros(len(offsets), np.int64)
        _decode(data, offsets, points, bounds)
        return cls(points[: bounds[-1]], bounds)

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    def how_many(self, characters: str) -> Array:
        """For each text, those of a class."""
        counts = np.empty(len(self.bounds) - 1, np.int64)
        _count(self.points, self.bounds, members(characters), counts)
        return counts


@cache
def _alphabet() -> pl.Series:
    """The planes that have characters, and the ends of those that have none, in order."""
    ranges = [(0, 0xD800), (0xE000, 0x40001), (0xDFFFF, 0xE0200), (0xF0000, 0xF0001), (POINTS - 1, POINTS)]
    return pl.Series([np.concatenate([np.arange(*each, dtype="<u4") for each in ranges]).tobytes().decode("utf-32-le")])


def _runs(characters: str) -> list[str]:
    runs: list[str] = _alphabet().str.extract_all(f"[{characters}]+")[0].to_list()
    return runs


@cache
def members(characters: str) -> Array:
    """1 for each code point of a class, and 0 for the others."""
    table = np.zeros(POINTS, np.uint8)
    for run in _runs(characters):
        table[ord(run[0]) : ord(run[-1]) + 1] = 1
    return table


@cache
def folding(lowercase: bool) -> Array:
    """What each code point is compared as."""
    table = np.arange(POINTS, dtype=np.uint32)
    if lowercase:
        capitals = list("".join(_runs(r"\p{Changes_When_Lowercased}")))
        table[list(map(ord, capitals))] = [ord(small[0]) for small in pl.Series(capitals).str.to_lowercase()]
        table[ord("ς")] = ord("σ")
    return table


@kernel(interpreted_rate=5_000_000)
def _decode(data: Array, offsets: Array, points: Array, bounds: Array) -> None:
    count = 0
    for text in range(len(offsets) - 1):
        at, end = offsets[text], offsets[text + 1]
        while at < end:
            point = data[at] + 0
            at += 1
            if point >= 0x80:
                more = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
                point &= 0x3F >> more
                for _ in range(more):
                    point = point << 6 | data[at] & 0x3F
                    at += 1
            points[count] = point
            count += 1
        bounds[text + 1] = count


@kernel(interpreted_rate=15_000_000)
def _count(points: Array, bounds: Array, table: Array, counts: Array) -> None:
    for text in range(len(counts)):
        count = 0
        for point in points[bounds[text] : bounds[text + 1]]:
            count += table[point]
        counts[text] = count
