"""Parts of texts, such as their words or lines, as positions."""

from dataclasses import dataclass, field

import numpy as np

from dj_assets.columnar.arrays import Array, starts_of
from dj_assets.kernels import FACTOR, MASK, helper, kernel, times_plus
from dj_assets.text.characters import Characters, folding, members

NO_WINDOW = -1


@dataclass
class Spans:
    characters: Characters
    bounds: Array
    """Each text's first span, and then the number of spans."""
    starts: Array
    ends: Array
    _hashes: dict[bool, Array] = field(default_factory=dict)

    @property
    def counts(self) -> Array:
        return np.diff(self.bounds)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.ends - self.starts
        return lengths

    def total(self, values: Array) -> Array:
        """For each text, the sum of a value that each span has."""
        return np.diff(starts_of(values)[self.bounds])

    def greatest(self, values: Array) -> Array:
        """Like `total`. A text with no span gets 0."""
        return np.where(self.counts > 0, np.maximum.reduceat(np.append(values, 0), self.bounds[:-1]), 0)

    def owners(self, spans: Array) -> Array:
        """The text that each of these spans is in."""
        owners: Array = np.searchsorted(self.bounds, spans, "right") - 1
        return owners

    def where(self, keep: Array) -> "Spans":
        return Spans(self.characters, starts_of(keep)[self.bounds], self.starts[keep], self.ends[keep])

    def trimmed(self, to: str) -> "Spans":
        """Each from its first character of a class to its last. One that has none becomes empty."""
        starts, ends = self.starts.copy(), self.ends.copy()
        _trim(starts, ends, self.characters.points, members(to))
        return Spans(self.characters, self.bounds, starts, ends)

    def holding(self, characters: str) -> Array:
        return self.trimmed(characters).lengths > 0

    def has_at(self, index: int, characters: str) -> Array:
        """Whether each span has a character of a class at this index, which may count from the end."""
        if not len(self.characters.points):
            return np.zeros(len(self.starts), bool)
        positions = (self.starts if index >= 0 else self.ends) + index
        found = members(characters)[self.characters.points.take(positions, mode="clip")]
        answer: Array = (found > 0) & (positions >= self.starts) & (positions < self.ends)
        return answer

    def hashes(self, lowercase: bool) -> Array:
        if lowercase not in self._hashes:
            hashes = self._hashes[lowercase] = np.empty(len(self.starts), np.int64)
            _hash(self.characters.points, self.starts, self.ends, folding(lowercase), hashes)
        return self._hashes[lowercase]

    def windows(self, size: int, lowercase: bool) -> Array:
        """The hash of the `size` spans that start at each one, or `NO_WINDOW` where the text ends too soon.

        A text with fewer spans than that has the hash of them all at its first.
        """
        windows = np.empty(len(self.starts), np.int64)
        _slide(self.hashes(lowercase), self.bounds, size, pow(FACTOR, size, MASK + 1), windows)
        return windows


@helper
def _mix(value: int) -> int:
    value = times_plus(value ^ value >> 31, FACTOR, 0)
    return value ^ value >> 29


@kernel(interpreted_rate=2_000_000)
def _trim(starts: Array, ends: Array, points: Array, wanted: Array) -> None:
    for span in range(len(starts)):
        start, end = starts[span] + 0, ends[span] + 0
        while start < end and not wanted[points[start]]:
            start += 1
        while start < end and not wanted[points[end - 1]]:
            end -= 1
        starts[span], ends[span] = start, end


@kernel(interpreted_rate=4_000_000)
def _hash(points: Array, starts: Array, ends: Array, fold: Array, hashes: Array) -> None:
    for span in range(len(starts)):
        value = FACTOR
        for point in points[starts[span] : ends[span]]:
            value = times_plus(value ^ fold[point], FACTOR, 0)
        hashes[span] = _mix(value)


@kernel(interpreted_rate=1_500_000)
def _slide(hashes: Array, bounds: Array, size: int, power: int, windows: Array) -> None:
    for text in range(len(bounds) - 1):
        start, end, value = bounds[text], bounds[text + 1], 0
        for at in range(start, end):
            windows[at] = NO_WINDOW
            value = times_plus(value, FACTOR, hashes[at])
            if at - size >= start:
                value = times_plus(hashes[at - size], -power, value)
            if at - size + 1 >= start or at == end - 1:
                windows[max(start, at - size + 1)] = _mix(value)
