"""`Spans`: the parts of a batch of texts, such as their words or lines, held as positions and not as strings.

A `char_class` is a string that could stand between the brackets of a regular expression, such as `0-9` or `^,`.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from dataclasses import dataclass, field

import numpy as np

from dj_assets.columnar.arrays import NumpyArray, offsets_from_lengths
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import HASH_FACTOR, HASH_MASK, multiply_add, unsigned
from dj_assets.text.characters import Characters, case_folding_table, membership_table

NO_WINDOW = -1
"""Stands in for the hash of an n-gram that would pass the end of its text. Real hashes are never negative."""
WORD_STEPS = 8
"""Most words have no more characters than this."""


@dataclass
class Spans:
    """The spans of all texts of a batch, in order. Span `j` is `characters.code_points[starts[j] : ends[j]]`."""

    characters: Characters
    bounds: NumpyArray
    """Text `i` has the spans from `bounds[i]` up to, but not including, `bounds[i + 1]`."""
    starts: NumpyArray
    ends: NumpyArray
    _hashes_by_lowercase: dict[bool, NumpyArray] = field(default_factory=dict)

    @property
    def counts(self) -> NumpyArray:
        """The number of spans in each text."""
        return np.diff(self.bounds)

    @property
    def lengths(self) -> NumpyArray:
        """The number of characters in each span."""
        lengths: NumpyArray = self.ends - self.starts
        return lengths

    def sum_by_text(self, values: NumpyArray) -> NumpyArray:
        """Given a value for each span, return their sum in each text."""
        return np.diff(offsets_from_lengths(values)[self.bounds])

    def max_by_text(self, values: NumpyArray) -> NumpyArray:
        """Given a value for each span, none of them negative, return the largest in each text, or 0 if it has none."""
        padded = np.append(values, 0)  # Texts at the end that have no span start past the last one.
        return np.where(self.counts > 0, np.maximum.reduceat(padded, self.bounds[:-1]), 0)

    def text_indexes(self, span_indexes: NumpyArray) -> NumpyArray:
        """Return the index of the text that each of these spans is in."""
        indexes: NumpyArray = np.searchsorted(self.bounds, span_indexes, "right") - 1
        return indexes

    def where(self, keep: NumpyArray) -> "Spans":
        """Return the spans for which the mask `keep` is true."""
        return Spans(self.characters, offsets_from_lengths(keep)[self.bounds], self.starts[keep], self.ends[keep])

    def groups(self, size: int, separator: str) -> "Spans":
        """Return every `size` consecutive spans of a text as one span, with `separator` in place of what is between."""
        offsets = offsets_from_lengths(self.lengths + len(separator))
        positions = np.arange(offsets[-1]) + np.repeat(self.starts - offsets[:-1], np.diff(offsets))
        code_points = self.characters.code_points.take(positions, mode="clip")
        for index, character in enumerate(separator):
            code_points[offsets[1:] - len(separator) + index] = ord(character)

        next_spans = np.arange(len(self.starts)) + size
        starts = offsets[:-1].astype(np.int32)
        ends = (offsets.take(next_spans, mode="clip") - len(separator)).astype(np.int32)
        is_whole = next_spans <= np.repeat(self.bounds[1:], self.counts)
        return Spans(Characters(code_points, offsets[self.bounds]), self.bounds, starts, ends).where(is_whole)

    def trim_to(self, char_class: str) -> "Spans":
        """Return each span from its first character of the class to its last. One that has none becomes empty."""
        starts = self.starts.copy()
        ends = self.ends.copy()
        _trim(starts, ends, self.characters.code_points, membership_table(char_class))
        return Spans(self.characters, self.bounds, starts, ends)

    def has_class(self, char_class: str) -> NumpyArray:
        """Return whether each span has a character of the class."""
        return self.trim_to(char_class).lengths > 0

    def has_class_at(self, index: int, char_class: str) -> NumpyArray:
        """Return whether each span has a character of the class at `index`, which counts from the end if negative."""
        if not len(self.characters.code_points):
            return np.zeros(len(self.starts), bool)
        positions = (self.starts if index >= 0 else self.ends) + index
        is_inside = (positions >= self.starts) & (positions < self.ends)
        code_points = self.characters.code_points.take(positions, mode="clip")
        has_class: NumpyArray = (membership_table(char_class)[code_points] > 0) & is_inside
        return has_class

    def hashes(self, lowercase: bool) -> NumpyArray:
        """Return the hash of each span. With `lowercase`, spans that differ only in case have the same one."""
        if lowercase not in self._hashes_by_lowercase:
            hashes = np.empty(len(self.starts), np.int64)
            case_folding = case_folding_table(lowercase)
            prefixes = np.full(WORD_STEPS + 1, HASH_FACTOR, np.int64)
            _hash_spans(self.characters.code_points, self.starts, self.ends, case_folding, prefixes, hashes)
            self._hashes_by_lowercase[lowercase] = hashes
        return self._hashes_by_lowercase[lowercase]

    def windows(self, size: int, lowercase: bool) -> NumpyArray:
        """Return for each span the hash of the `size` spans that start with it, or `NO_WINDOW` if its text ends first.

        A text with fewer than `size` spans still has one window: its first span gets the hash of them all.
        """
        windows = np.empty(len(self.starts), np.int64)
        leaving_weight = pow(HASH_FACTOR, size, HASH_MASK + 1)
        _hash_windows(self.hashes(lowercase), self.bounds, size, leaving_weight, windows)
        return windows


@kernel_helper
def _mix_bits(value: int) -> int:
    value = multiply_add(value ^ (value >> 31), HASH_FACTOR, 0)
    return value ^ (value >> 29)


@kernel(interpreted_rate=2_000_000)
def _trim(starts: NumpyArray, ends: NumpyArray, code_points: NumpyArray, is_kept: NumpyArray) -> None:
    """Move each start and end inwards, in place, to the nearest character for which `is_kept` is not 0."""
    for span in range(len(starts)):
        start = starts[span] + 0
        end = ends[span] + 0
        while start < end and not is_kept[code_points[start]]:
            start += 1
        while start < end and not is_kept[code_points[end - 1]]:
            end -= 1
        starts[span] = start
        ends[span] = end


@kernel(interpreted_rate=4_000_000)
def _hash_spans(
    code_points: NumpyArray,
    starts: NumpyArray,
    ends: NumpyArray,
    case_folding: NumpyArray,
    prefixes: NumpyArray,
    hashes: NumpyArray,
) -> None:
    """Fill `hashes`. `prefixes` starts with the hash of no characters, and the rest of it is scratch space.

    A loop as long as a word would end in a mispredicted branch. So `WORD_STEPS` characters are hashed whatever the
    span's length, and the hash of as many as belong to it is then picked from `prefixes`.
    """
    for span in range(len(starts)):
        start = starts[span] + 0
        length = ends[span] - start
        hashed = 0
        if start + WORD_STEPS <= len(code_points):
            value = HASH_FACTOR
            for step in range(WORD_STEPS):
                value = multiply_add(value ^ case_folding[code_points[unsigned(start + step)]], HASH_FACTOR, 0)
                prefixes[step + 1] = value
            hashed = min(length, WORD_STEPS)
        value = prefixes[unsigned(hashed)]
        for position in range(start + hashed, start + length):
            value = multiply_add(value ^ case_folding[code_points[unsigned(position)]], HASH_FACTOR, 0)
        hashes[span] = _mix_bits(value)


@kernel(interpreted_rate=1_500_000)
def _hash_windows(hashes: NumpyArray, bounds: NumpyArray, size: int, leaving_weight: int, windows: NumpyArray) -> None:
    """Fill `windows` by a rolling hash, in which a span has `leaving_weight` by the time that it leaves the window."""
    for text in range(len(bounds) - 1):
        text_hashes = hashes[bounds[text] : bounds[text + 1]]
        text_windows = windows[bounds[text] : bounds[text + 1]]
        if not len(text_hashes):
            continue
        rolling_hash = 0
        for span_hash in text_hashes[:size]:
            rolling_hash = multiply_add(rolling_hash, HASH_FACTOR, span_hash)
        text_windows[0] = _mix_bits(rolling_hash)
        entering = text_hashes[size:]
        for index in range(len(entering)):
            change = multiply_add(text_hashes[index], -leaving_weight, entering[index])
            rolling_hash = multiply_add(rolling_hash, HASH_FACTOR, change)
            text_windows[index + 1] = _mix_bits(rolling_hash)
        for index in range(len(entering) + 1, len(text_windows)):
            text_windows[index] = NO_WINDOW
