"""Edits that a regular expression over whole texts would make slowly."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.kernels import kernel
from dj_assets.text.characters import POINTS

SPACE, NEWLINE = ord(" "), ord("\n")


def translate(texts: pl.Series, table: Mapping[str, str]) -> pl.Series:
    """Replaces single characters, as `str.translate` does."""
    data, bounds = arrays.utf8(texts)
    growth = max(-(-len(new.encode()) // len(old.encode())) for old, new in table.items())
    out = np.empty(len(data) * max(growth, 1) + 1, np.uint8)  # Unused pages take no memory.
    out_bounds = np.zeros(len(bounds), np.int64)
    _translate(data, bounds, *_replacements(tuple(table.items())), out, out_bounds)
    return pl.Series(arrays.strings(out_bounds, out[: out_bounds[-1]]))


@cache
def _replacements(pairs: tuple[tuple[str, str], ...]) -> tuple[Array, Array, Array, Array]:
    """The bytes that open a listed character, each code point's number from 1, and the replacements by number."""
    opens, numbers = np.zeros(256, np.uint8), np.zeros(POINTS, np.int32)
    for number, (old, _) in enumerate(pairs, 1):
        opens[old.encode()[0]], numbers[ord(old)] = 1, number
    encoded = [new.encode() for _, new in pairs]
    return (
        opens,
        numbers,
        arrays.starts_of(np.array(list(map(len, encoded)))),
        np.array(bytearray().join(encoded), np.uint8),
    )


def replace_in_chunks(texts: pl.Series, marks: str, pattern: str, replacement: str) -> pl.Series:
    """For a pattern that holds no space, and never matches without one of these ASCII marks before its end."""
    data, bounds = arrays.utf8(texts)
    is_mark, edges = np.zeros(256, np.uint8), np.empty(len(data) + 2, np.int64)
    is_mark[list(marks.encode())] = 1
    edges = edges[: _find_chunks(data, bounds, is_mark, edges)]
    if not len(edges):
        return texts
    # The same bytes, cut so that every other part is a chunk.
    parts = arrays.strings(np.concatenate([[0], edges, [len(data)]]), data)
    chunks = parts.take(arrays.from_numpy(np.arange(1, len(parts), 2)))
    edited = pl.Series(chunks).str.replace_all(pattern, replacement).rechunk().to_arrow()
    order = np.arange(len(parts))
    order[1::2] = np.arange(len(parts), len(parts) + len(edited))
    joined = pa.concat_arrays([parts, edited]).take(arrays.from_numpy(order))
    growth = arrays.starts_of(arrays.lengths(edited) - arrays.lengths(chunks))
    return pl.Series(arrays.strings(bounds + growth[np.searchsorted(edges[::2], bounds)], arrays.content(joined)))


@kernel(interpreted_rate=6_000_000)
def _translate(
    data: Array, bounds: Array, opens: Array, numbers: Array, starts: Array, new: Array, out: Array, out_bounds: Array
) -> None:
    size = 0
    for text in range(len(bounds) - 1):
        at, end = bounds[text], bounds[text + 1]
        while at < end:
            rest, target, plain = data[at:end], out[size:], end - at
            for index in range(len(rest)):
                target[index] = rest[index]
                if opens[rest[index]]:
                    plain = index
                    break
            at, size = at + plain, size + plain
            if at == end:
                break
            point = data[at] + 0
            length = 1 if point < 0x80 else 2 if point < 0xE0 else 3 if point < 0xF0 else 4
            point &= 0x7F >> (length if length > 1 else 0)
            for byte in data[at + 1 : at + length]:
                point = point << 6 | byte & 0x3F
            number = numbers[point]
            first, count = (starts[number - 1], starts[number] - starts[number - 1]) if number else (at, length)
            for index in range(count):
                out[size + index] = new[first + index] if number else data[first + index]
            size += count
            at += length
        out_bounds[text + 1] = size


@kernel(interpreted_rate=10_000_000)
def _find_chunks(data: Array, bounds: Array, is_mark: Array, edges: Array) -> int:
    count = 0
    for text in range(len(bounds) - 1):
        own, at = data[bounds[text] : bounds[text + 1]], 0
        while at < len(own) - 1:
            if is_mark[own[at]] and own[at + 1] != SPACE and own[at + 1] != NEWLINE:
                start = at
                while start > 0 and own[start - 1] != SPACE and own[start - 1] != NEWLINE:
                    start -= 1
                while at < len(own) and own[at] != SPACE and own[at] != NEWLINE:
                    at += 1
                edges[count], edges[count + 1] = bounds[text] + start, bounds[text] + at
                count += 2
            at += 1
    return count
