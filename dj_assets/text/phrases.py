"""Finds the words and phrases of a list in a batch of texts, by comparing the hashes of word n-grams.

An *entry* is one item of the list, and a *window* is the hash of some consecutive words of a text or an entry.
"""

from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.spans import NO_WINDOW, Spans

# These count the low bits of a hash that index a `HashSet`'s bitmap, so n bits mean 2**n flags.
MIN_BITMAP_BITS = 12
MAX_BITMAP_BITS = 26
SPARE_BITMAP_BITS = 4
"""Within its bounds, a bitmap has at least 2**4 times as many flags as its set has members."""


class HashSet:
    """A set of 64-bit hashes that is built once and searched for whole arrays of them.

    A bitmap of the hashes' low bits rules out most that are not members, before the slower binary search.
    """

    def __init__(self, hashes: NumpyArray) -> None:
        self._sorted, self._first_indexes = np.unique(hashes, return_index=True)
        wanted_bits = len(hashes).bit_length() + SPARE_BITMAP_BITS
        bits = min(MAX_BITMAP_BITS, max(MIN_BITMAP_BITS, wanted_bits))
        self._low_bits = (1 << bits) - 1
        self._bitmap = np.zeros(1 << bits, bool)
        self._bitmap[hashes & self._low_bits] = True

    def find(self, hashes: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Return the indexes of the `hashes` that are members, and where each first is in the constructor's array."""
        candidates = np.flatnonzero(self._bitmap[hashes & self._low_bits])
        ranks = np.searchsorted(self._sorted, hashes[candidates]).clip(max=len(self._sorted) - 1)
        is_member = self._sorted[ranks] == hashes[candidates]
        return candidates[is_member], self._first_indexes[ranks[is_member]]


class _PhrasesOfOneSize(NamedTuple):
    hashes: HashSet
    entries: NumpyArray
    """For each hash that the set was built from, the index of the list's entry that it came from."""


class Phrases:
    """The entries of a list, ready to be searched for. It is false if no entry has a word.

    `words` has the words of the entries. An entry is one phrase, unless it has more than `longest` words: then every
    `longest` consecutive words of it are a phrase. Texts are always searched in lower case, so without `lowercase` an
    entry that has capitals matches nothing.
    """

    def __init__(self, words: Spans, longest: int, lowercase: bool = True) -> None:
        hashes = words.windows(longest, lowercase)
        entries = np.repeat(np.arange(len(words.counts)), words.counts)
        sizes = np.where(hashes == NO_WINDOW, 0, np.minimum(words.counts, longest)[entries])
        self._by_size: dict[int, _PhrasesOfOneSize] = {}
        for size in np.unique(sizes).tolist():
            if size > 0:
                has_size = sizes == size
                self._by_size[size] = _PhrasesOfOneSize(HashSet(hashes[has_size]), entries[has_size])

    def __bool__(self) -> bool:
        return bool(self._by_size)

    def search(self, words: Spans) -> tuple[NumpyArray, NumpyArray]:
        """Return for each text how many of its words lie in a phrase, and the index of the first entry that it matches.

        That index is -1 for a text that matches no entry.
        """
        is_covered = np.zeros(len(words.starts), bool)
        first_entries = np.full(len(words.counts), np.iinfo(np.int64).max)
        for size, phrases in self._by_size.items():
            first_words, matches = phrases.hashes.find(words.windows(size, lowercase=True))
            texts = words.text_indexes(first_words)
            is_full_size = words.counts[texts] >= size  # A shorter text has one window, of fewer words.
            np.minimum.at(first_entries, texts[is_full_size], phrases.entries[matches[is_full_size]])
            for offset in range(size):
                is_covered[first_words[is_full_size] + offset] = True
        covered_counts = words.sum_by_text(is_covered)
        return covered_counts, np.where(covered_counts > 0, first_entries, -1)
