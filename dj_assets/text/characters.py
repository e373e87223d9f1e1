"""A batch of texts as one array of Unicode code points, and lookup tables that have an entry for every code point.

A *character class* is a string that could stand between the brackets of a regular expression, such as `0-9` or `^,`.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import VECTOR_BYTES, lowest_bit, match_bytes, unsigned

CODE_POINT_COUNT = 0x110000
MIN_ASCII_RUN = 3
"""After this many ASCII characters in a row, more are likely to follow, and are worth decoding together."""

SAMPLED_RANGES = (
    (0, 0xD800),  # The surrogates that follow cannot be in a text.
    (0xE000, 0x40001),
    (0xDFFFF, 0xE0200),
    (0xF0000, 0xF0001),
    (CODE_POINT_COUNT - 1, CODE_POINT_COUNT),
)
"""The code points that a class is tested on, as (start, end) without the end: all that are assigned, and both ends of
each stretch that is not. Such a stretch is in a class if both its ends are."""


class Characters(NamedTuple):
    """The characters of a batch of texts, end to end."""

    code_points: NumpyArray
    bounds: NumpyArray
    """Text `i` is `code_points[bounds[i] : bounds[i + 1]]`."""

    @classmethod
    def of(cls, texts: pl.Series) -> "Characters":
        data, byte_bounds = arrays.utf8_bytes(texts)
        code_points = np.empty(len(data), np.uint32)
        bounds = np.zeros(len(byte_bounds), np.int64)
        _decode_utf8(data, byte_bounds, code_points, bounds)
        return cls(code_points[: bounds[-1]], bounds)

    @property
    def lengths(self) -> NumpyArray:
        """The number of characters in each text."""
        return np.diff(self.bounds)

    def count_class(self, char_class: str) -> NumpyArray:
        """Return how many of each text's characters are in the class."""
        counts = np.empty(len(self.bounds) - 1, np.int64)
        _count_members(self.code_points, self.bounds, membership_table(char_class), counts)
        return counts


@cache
def membership_table(char_class: str) -> NumpyArray:
    """Return a table that has 1 for each code point in the class, and 0 for the others."""
    table = np.zeros(CODE_POINT_COUNT, np.uint8)
    for members in _consecutive_members(char_class):
        table[ord(members[0]) : ord(members[-1]) + 1] = 1
    return table


@cache
def case_folding_table(lowercase: bool) -> NumpyArray:
    """Return a table that maps each code point to the one that it is compared as: its lower case, or itself."""
    table = np.arange(CODE_POINT_COUNT, dtype=np.uint32)
    if lowercase:
        capitals = list("".join(_consecutive_members(r"\p{Changes_When_Lowercased}")))
        lowered = pl.Series(capitals).str.to_lowercase()
        table[list(map(ord, capitals))] = [ord(letters[0]) for letters in lowered]
        table[ord("ς")] = ord("σ")  # One capital sigma has both as its lower case.
    return table


def _consecutive_members(char_class: str) -> list[str]:
    """Return the members of a class in order, as a string for each unbroken stretch of them."""
    stretches: list[str] = _all_characters().str.extract_all(f"[{char_class}]+")[0].to_list()
    return stretches


@cache
def _all_characters() -> pl.Series:
    """Return a series of one text, which has the characters of `SAMPLED_RANGES` in order."""
    code_points = np.concatenate([np.arange(start, end, dtype="<u4") for start, end in SAMPLED_RANGES])
    return pl.Series([code_points.tobytes().decode("utf-32-le")])


@kernel_helper
def _find_non_ascii(data: NumpyArray, start: int, end: int) -> int:
    """Return the position of the first byte that is not ASCII, or `end`."""
    for position in range(start, end, VECTOR_BYTES):
        matches = match_bytes(data, position, 0x80, 0xFF)
        if matches:
            return min(position + lowest_bit(matches), end)
    return end


@kernel(interpreted_rate=5_000_000)
def _decode_utf8(data: NumpyArray, byte_bounds: NumpyArray, code_points: NumpyArray, bounds: NumpyArray) -> None:
    """Fill `code_points` and `bounds` from valid UTF-8."""
    count = 0
    for text in range(len(byte_bounds) - 1):
        position = byte_bounds[text]
        end = byte_bounds[text + 1]
        while position < end:
            ascii_bytes = data[position : _find_non_ascii(data, position, end)]
            target = code_points[count:]
            for index in range(len(ascii_bytes)):
                target[index] = ascii_bytes[index]
            position += len(ascii_bytes)
            count += len(ascii_bytes)

            # Go on one character at a time, past the spaces and marks between words that are not ASCII.
            ascii_in_a_row = 0
            while position < end and ascii_in_a_row < MIN_ASCII_RUN:
                code_point = data[unsigned(position)] + 0
                position += 1
                ascii_in_a_row += 1
                if code_point >= 0x80:
                    ascii_in_a_row = 0
                    # The first byte says how many follow, and each of those adds six bits.
                    continuation_bytes = 1 if code_point < 0xE0 else 2 if code_point < 0xF0 else 3
                    code_point &= 0x3F >> continuation_bytes
                    for _ in range(continuation_bytes):
                        code_point = (code_point << 6) | (data[unsigned(position)] & 0x3F)
                        position += 1
                code_points[unsigned(count)] = code_point
                count += 1
        bounds[text + 1] = count


@kernel(interpreted_rate=15_000_000)
def _count_members(code_points: NumpyArray, bounds: NumpyArray, is_member: NumpyArray, counts: NumpyArray) -> None:
    for text in range(len(counts)):
        count = 0
        for code_point in code_points[bounds[text] : bounds[text + 1]]:
            count += is_member[code_point]
        counts[text] = count
