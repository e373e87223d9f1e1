"""Finding listed words and phrases in texts."""

import numpy as np

from dj_assets.columnar.arrays import Array
from dj_assets.text.spans import NO_WINDOW, Spans


class HashSet:
    """Built once and asked about many batches. A bitmap turns most strangers away before the search."""

    def __init__(self, hashes: Array) -> None:
        self._sorted, self._firsts = np.unique(hashes, return_index=True)
        self._bitmap = np.zeros(1 << min(26, max(12, len(hashes).bit_length() + 4)), bool)
        self._bitmap[hashes & len(self._bitmap) - 1] = True

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """The positions of the hashes that are in the set, and where each first was in the array that made it."""
        suspects = np.flatnonzero(self._bitmap[hashes & len(self._bitmap) - 1])
        places = np.searchsorted(self._sorted, hashes[suspects]).clip(max=len(self._sorted) - 1)
        found = self._sorted[places] == hashes[suspects]
        return suspects[found], self._firsts[places[found]]


class Phrases:
    """Each text is one phrase, or, with more than `longest` words, every run of that many."""

    def __init__(self, words: Spans, longest: int, lowercase: bool = True) -> None:
        windows = words.windows(longest, lowercase)
        owners = np.repeat(np.arange(len(words.counts)), words.counts)
        sizes = np.where(windows == NO_WINDOW, 0, np.minimum(words.counts, longest)[owners])
        self._by_size = {
            size: (HashSet(windows[sizes == size]), owners[sizes == size]) for size in np.unique(sizes).tolist() if size
        }

    def __bool__(self) -> bool:
        return bool(self._by_size)

    def search(self, words: Spans) -> tuple[Array, Array]:
        """For each text, how many of its words lie in a phrase, and the number of the first such phrase, or -1."""
        covered = np.zeros(len(words.starts), bool)
        first = np.full(len(words.counts), np.iinfo(np.int64).max)
        for size, (known, owners) in self._by_size.items():
            starts, entries = known.find(words.windows(size, lowercase=True))
            texts = words.owners(starts)
            whole = words.counts[texts] >= size
            np.minimum.at(first, texts[whole], owners[entries[whole]])
            for offset in range(size):
                covered[starts[whole] + offset] = True
        counts = words.total(covered)
        return counts, np.where(counts > 0, first, -1)
