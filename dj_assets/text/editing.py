"""Two kinds of replacement in a batch of texts, each faster than a regular expression over the whole texts.

Both work on the texts' UTF-8: `data` is the bytes of all texts, and text `i` is `data[bounds[i] : bounds[i + 1]]`.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from collections.abc import Mapping
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.text.characters import CODE_POINT_COUNT

SPACE = ord(" ")
NEWLINE = ord("\n")


class _Replacements(NamedTuple):
    """A table of replacements, as arrays that a kernel can read."""

    is_first_byte: NumpyArray
    """For each byte value, whether a character that is replaced starts with it."""
    numbers: NumpyArray
    """For each code point, which replacement it has, counted from 1, or 0 if it has none."""
    bounds: NumpyArray
    """Replacement `n` is `data[bounds[n - 1] : bounds[n]]`."""
    data: NumpyArray


def translate(texts: pl.Series, table: Mapping[str, str]) -> pl.Series:
    """Replace single characters by strings, as `str.translate` does."""
    data, bounds = arrays.utf8_bytes(texts)
    greatest_growth = max(ceil(len(new.encode()) / len(old.encode())) for old, new in table.items())
    new_data = np.empty(len(data) * max(greatest_growth, 1) + 1, np.uint8)  # Unused pages take no memory.
    new_bounds = np.zeros(len(bounds), np.int64)
    _translate(data, bounds, *_index_replacements(tuple(table.items())), new_data, new_bounds)
    return pl.Series(arrays.strings_from_buffer(new_bounds, new_data[: new_bounds[-1]]))


@cache
def _index_replacements(pairs: tuple[tuple[str, str], ...]) -> _Replacements:
    is_first_byte = np.zeros(256, np.uint8)
    numbers = np.zeros(CODE_POINT_COUNT, np.int32)
    for number, (old, _) in enumerate(pairs, 1):
        is_first_byte[old.encode()[0]] = 1
        numbers[ord(old)] = number
    encoded = [new.encode() for _, new in pairs]
    bounds = arrays.offsets_from_lengths(np.array(list(map(len, encoded))))
    return _Replacements(is_first_byte, numbers, bounds, np.array(bytearray().join(encoded), np.uint8))


@kernel(interpreted_rate=6_000_000)
def _translate(
    data: NumpyArray,
    bounds: NumpyArray,
    is_first_byte: NumpyArray,
    replacement_numbers: NumpyArray,
    replacement_bounds: NumpyArray,
    replacement_data: NumpyArray,
    new_data: NumpyArray,
    new_bounds: NumpyArray,
) -> None:
    """Fill `new_data` and `new_bounds` with the texts after the replacements."""
    written = 0
    for text in range(len(bounds) - 1):
        position = bounds[text]
        end = bounds[text + 1]
        while position < end:
            # Copy up to the next character that may have a replacement.
            source = data[position:end]
            target = new_data[written:]
            copied = end - position
            for index in range(len(source)):
                target[index] = source[index]
                if is_first_byte[source[index]]:
                    copied = index
                    break
            position += copied
            written += copied
            if position == end:
                break

            # Decode that character from its one to four bytes.
            code_point = data[position] + 0
            width = 1 if code_point < 0x80 else 2 if code_point < 0xE0 else 3 if code_point < 0xF0 else 4
            code_point &= 0x7F >> (width if width > 1 else 0)
            for byte in data[position + 1 : position + width]:
                code_point = (code_point << 6) | (byte & 0x3F)

            # Write its replacement, or the character itself if it has none.
            number = replacement_numbers[code_point]
            if number:
                first = replacement_bounds[number - 1]
                size = replacement_bounds[number] - first
            else:
                first = position
                size = width
            for index in range(size):
                new_data[written + index] = replacement_data[first + index] if number else data[first + index]
            written += size
            position += width
        new_bounds[text + 1] = written


def replace_in_words(texts: pl.Series, marks: str, pattern: str, replacement: str) -> pl.Series:
    """Replace the matches of `pattern`, trying it only on words that have one of the ASCII `marks` before their end.

    A word here is what lies between spaces and newlines. The result equals that of `str.replace_all` provided that
    every match lies within one word and has a mark before its end, as a URL has `:`, `/` or `.`.
    """
    data, bounds = arrays.utf8_bytes(texts)
    is_mark = np.zeros(256, np.uint8)
    is_mark[list(marks.encode())] = 1
    word_edges = np.empty(len(data) + 2, np.int64)
    edge_count = _find_marked_words(data, bounds, is_mark, word_edges)
    if edge_count == 0:
        return texts
    word_edges = word_edges[:edge_count]

    # Cut the bytes at those edges, so that the parts with odd indexes are the marked words.
    parts = arrays.strings_from_buffer(np.concatenate([[0], word_edges, [len(data)]]), data)
    words = parts.take(arrays.from_numpy(np.arange(1, len(parts), 2)))
    edited_words = pl.Series(words).str.replace_all(pattern, replacement).rechunk().to_arrow()

    # Join the parts again, with each edited word in the place of its original.
    order = np.arange(len(parts))
    order[1::2] = np.arange(len(parts), len(parts) + len(edited_words))
    new_parts = pa.concat_arrays([parts, edited_words]).take(arrays.from_numpy(order))

    # Each text moves by as much as the words before it have grown.
    growth_before_word = arrays.offsets_from_lengths(arrays.lengths(edited_words) - arrays.lengths(words))
    words_before_text = np.searchsorted(word_edges[::2], bounds)
    new_bounds = bounds + growth_before_word[words_before_text]
    return pl.Series(arrays.strings_from_buffer(new_bounds, arrays.value_bytes(new_parts)))


@kernel(interpreted_rate=10_000_000)
def _find_marked_words(data: NumpyArray, bounds: NumpyArray, is_mark: NumpyArray, edges: NumpyArray) -> int:
    """Write the start and end offsets of each word that has a mark to `edges`, and return how many were written."""
    count = 0
    for text in range(len(bounds) - 1):
        text_bytes = data[bounds[text] : bounds[text + 1]]
        position = 0
        while position < len(text_bytes) - 1:
            if (
                is_mark[text_bytes[position]]
                and text_bytes[position + 1] != SPACE
                and text_bytes[position + 1] != NEWLINE
            ):
                start = position
                while start > 0 and text_bytes[start - 1] != SPACE and text_bytes[start - 1] != NEWLINE:
                    start -= 1
                while position < len(text_bytes) and text_bytes[position] != SPACE and text_bytes[position] != NEWLINE:
                    position += 1
                edges[count] = bounds[text] + start
                edges[count + 1] = bounds[text] + position
                count += 2
            position += 1
    return count
