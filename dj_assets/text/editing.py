"""Two kinds of replacement in a batch of texts, each faster than a regular expression over the whole texts.

Both work on the texts' UTF-8: `data` is the bytes of all texts, and text `i` is `data[bounds[i] : bounds[i + 1]]`. They
search it many bytes at a time for a few byte values, which are given as `ranges`: the lowest and the highest value of
each run of them.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import VECTOR_BYTES, copy_bytes, lowest_bit, match_bytes
from dj_assets.text.characters import CODE_POINT_COUNT

SPACE = ord(" ")
NEWLINE = ord("\n")


class _Replacements(NamedTuple):
    """A table of replacements, as arrays that a kernel can read."""

    first_byte_ranges: NumpyArray
    """The bytes that the replaced characters start with."""
    numbers: NumpyArray
    """For each code point, which replacement it has, counted from 1, or 0 if it has none."""
    bounds: NumpyArray
    """Replacement `n` is `data[bounds[n - 1] : bounds[n]]`."""
    data: NumpyArray


def translate(texts: pl.Series, table: Mapping[str, str]) -> pl.Series:
    """Replace single characters by strings, as `str.translate` does."""
    return pl.Series(arrays.strings_from_buffer(*translate_utf8(*arrays.utf8_bytes(texts), table)))


def translate_utf8(data: NumpyArray, bounds: NumpyArray, table: Mapping[str, str]) -> tuple[NumpyArray, NumpyArray]:
    """Do the same to the texts' bytes, and return the new bounds and the new bytes."""
    greatest_growth = max(ceil(len(new.encode()) / len(old.encode())) for old, new in table.items())
    new_data = np.empty(len(data) * max(greatest_growth, 1) + 1, np.uint8)  # Unused pages take no memory.
    new_bounds = np.zeros(len(bounds), np.int64)
    _translate(data, bounds, *_index_replacements(tuple(table.items())), new_data, new_bounds)
    return new_bounds, new_data[: new_bounds[-1]]


@cache
def _index_replacements(pairs: tuple[tuple[str, str], ...]) -> _Replacements:
    numbers = np.zeros(CODE_POINT_COUNT, np.int32)
    for number, (old, _) in enumerate(pairs, 1):
        numbers[ord(old)] = number
    ranges = _as_ranges(old.encode()[0] for old, _ in pairs)
    encoded = [new.encode() for _, new in pairs]
    bounds = arrays.offsets_from_lengths(np.array(list(map(len, encoded))))
    return _Replacements(ranges, numbers, bounds, np.array(bytearray().join(encoded), np.uint8))


def _as_ranges(byte_values: Iterable[int]) -> NumpyArray:
    values = set(byte_values)
    lowest = [value for value in values if value - 1 not in values]
    highest = [value for value in values if value + 1 not in values]
    return np.array(sorted(lowest + highest), np.uint8)


@kernel_helper
def _match_ranges(data: NumpyArray, start: int, end: int, ranges: NumpyArray) -> int:
    """Return what `match_bytes` gives for any of the ranges, leaving out the bytes from `end` on."""
    matches = 0
    for index in range(len(ranges) // 2):
        matches |= match_bytes(data, start, ranges[2 * index], ranges[2 * index + 1])
    return matches & ((1 << min(end - start, VECTOR_BYTES)) - 1)


@kernel(interpreted_rate=4_000_000)
def _translate(
    data: NumpyArray,
    bounds: NumpyArray,
    first_byte_ranges: NumpyArray,
    replacement_numbers: NumpyArray,
    replacement_bounds: NumpyArray,
    replacement_data: NumpyArray,
    new_data: NumpyArray,
    new_bounds: NumpyArray,
) -> None:
    """Fill `new_data` and `new_bounds` with the texts after the replacements."""
    copied = written = 0
    for text in range(len(bounds) - 1):
        end = bounds[text + 1]
        for block_start in range(bounds[text], end, VECTOR_BYTES):
            matches = _match_ranges(data, block_start, end, first_byte_ranges)
            while matches:
                position = block_start + lowest_bit(matches)
                matches &= matches - 1

                # Decode the character from its one to four bytes.
                code_point = data[position] + 0
                width = 1 if code_point < 0x80 else 2 if code_point < 0xE0 else 3 if code_point < 0xF0 else 4
                code_point &= 0x7F >> (width if width > 1 else 0)
                for index in range(1, width):
                    code_point = (code_point << 6) | (data[position + index] & 0x3F)

                number = replacement_numbers[code_point]
                if number:
                    written = copy_bytes(data, copied, position, new_data, written)
                    first = replacement_bounds[number - 1]
                    written = copy_bytes(replacement_data, first, replacement_bounds[number], new_data, written)
                    copied = position + width
        written = copy_bytes(data, copied, end, new_data, written)
        copied = end
        new_bounds[text + 1] = written


def replace_in_words(texts: pl.Series, marks: str, hint: str, pattern: str, replacement: str) -> pl.Series:
    """Replace the matches of `pattern`, trying it only on words that have one of the ASCII `marks` before their end.

    A word here is what lies between spaces and newlines. The result equals that of `str.replace_all` provided that
    every match lies within one word and has a mark before its end, as a URL has `:`, `/` or `.`. Every match also has
    to contain one of `hint`, a quicker pattern that rules out more of the words.
    """
    data, bounds = arrays.utf8_bytes(texts)
    edges = np.empty(len(data) + 2, np.int64)
    edge_count = _find_marked_words(data, bounds, _as_ranges(marks.encode()), edges)
    if edge_count == 0:
        return texts

    # Cut the bytes at those edges, so that the parts with even indexes are the marked words.
    parts = arrays.strings_from_buffer(edges[:edge_count], data)
    words = pl.Series(parts.take(arrays.from_numpy(np.arange(0, len(parts), 2))))
    has_hint = words.str.contains(hint)
    if not has_hint.any():
        return texts
    starts, ends = edges[:edge_count].reshape(-1, 2)[has_hint.to_numpy()].T.copy()
    edited_data, edited_bounds = arrays.utf8_bytes(words.filter(has_hint).str.replace_all(pattern, replacement))

    # Each text moves by as much as the words before it have grown.
    growth_before_word = edited_bounds - arrays.offsets_from_lengths(ends - starts)
    new_bounds = bounds + growth_before_word[np.searchsorted(starts, bounds)]
    new_data = np.empty(new_bounds[-1], np.uint8)
    _splice(starts, ends, data, edited_data, edited_bounds, new_data)
    return pl.Series(arrays.strings_from_buffer(new_bounds, new_data))


@kernel(interpreted_rate=5_000_000)
def _find_marked_words(data: NumpyArray, bounds: NumpyArray, mark_ranges: NumpyArray, edges: NumpyArray) -> int:
    """Write the start and end offsets of each word that has a mark to `edges`, and return how many were written."""
    count = 0
    for text in range(len(bounds) - 1):
        text_start = bounds[text]
        text_end = bounds[text + 1]
        position = text_start
        while position < text_end - 1:
            matches = _match_ranges(data, position, text_end - 1, mark_ranges)
            matches &= ~match_bytes(data, position + 1, SPACE, SPACE)
            matches &= ~match_bytes(data, position + 1, NEWLINE, NEWLINE)
            if not matches:
                position += VECTOR_BYTES
                continue
            position += lowest_bit(matches)
            start = position
            while start > text_start and data[start - 1] != SPACE and data[start - 1] != NEWLINE:
                start -= 1
            while position < text_end and data[position] != SPACE and data[position] != NEWLINE:
                position += 1
            edges[count] = start
            edges[count + 1] = position
            count += 2
    return count


@kernel(interpreted_rate=500_000)
def _splice(
    starts: NumpyArray, ends: NumpyArray, data: NumpyArray, words: NumpyArray, bounds: NumpyArray, new_data: NumpyArray
) -> None:
    """Copy `data` to `new_data`, with the `words`, which are cut at `bounds`, between the `starts` and the `ends`."""
    copied = written = 0
    for word in range(len(starts)):
        written = copy_bytes(data, copied, starts[word], new_data, written)
        written = copy_bytes(words, bounds[word], bounds[word + 1], new_data, written)
        copied = ends[word]
    copy_bytes(data, copied, len(data), new_data, written)
