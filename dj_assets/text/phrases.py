"""Finds the words and phrases of a list in a batch of texts, by comparing the hashes of word n-grams.

An *entry* is one item of the list, and a *window* is the hash of some consecutive words of a text or an entry.
"""

from collections import defaultdict
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.spans import NO_WINDOW, Spans

# These count the low bits of a hash that index a `HashSet`'s table, so n bits mean 2**n bytes.
MIN_TABLE_BITS = 12
MAX_TABLE_BITS = 24
SPARE_TABLE_BITS = 4
"""Within its bounds, a table has at least 2**4 times as many bytes as its set has members."""
HASH_BYTES = 8
LABEL_BYTES = 4
NO_LABEL = np.iinfo(np.uint32).max
MAX_SPOOLED_BYTES = 1 << 20
"""A builder that has been given more than this keeps it in a temporary file."""


class HashSet:
    """A set of 64-bit hashes that is built once and searched for whole arrays of them. Each has a number, its *label*.

    A hash's low bits choose a byte of a table, and three other bits choose a flag in that byte. The flags rule out most
    hashes that are not members, before the slower binary search.
    """

    def __init__(self, hashes: NumpyArray, labels: NumpyArray | None = None) -> None:
        """By default a hash's label is where it first is in `hashes`. With `labels`, the hashes have to be sorted."""
        if labels is None:
            hashes, labels = np.unique(hashes, return_index=True)
        self._sorted = hashes
        self._labels = labels
        self._low_bits = _table_size(len(hashes)) - 1
        self._table = np.zeros(self._low_bits + 1, np.uint8)
        step = MAX_SPOOLED_BYTES // HASH_BYTES
        for start in range(0, len(hashes), step):
            part = hashes[start : start + step]
            np.bitwise_or.at(self._table, part & self._low_bits, _flags(part))

    def find(self, hashes: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Return the indexes of the `hashes` that are members, and the label of each."""
        table_bytes = self._table[hashes & self._low_bits]
        candidates = np.flatnonzero(table_bytes != 0)
        candidates = candidates[table_bytes[candidates] & _flags(hashes[candidates]) != 0]
        ranks = np.searchsorted(self._sorted, hashes[candidates]).clip(max=len(self._sorted) - 1)
        is_member = self._sorted[ranks] == hashes[candidates]
        return candidates[is_member], self._labels[ranks[is_member]].astype(np.int64)


def _table_size(member_count: int) -> int:
    return 1 << min(MAX_TABLE_BITS, max(MIN_TABLE_BITS, member_count.bit_length() + SPARE_TABLE_BITS))


def _flags(hashes: NumpyArray) -> NumpyArray:
    flags: NumpyArray = np.uint8(1) << ((hashes >> MAX_TABLE_BITS) & 7).astype(np.uint8)
    return flags


class HashSetBuilder:
    """Makes a `HashSet` from batches of hashes, and needs no more memory for that than the set itself takes.

    Sorting hashes together with their labels would take twice as much. So the batches wait in a temporary file, which
    is read once for the hashes and again for their labels.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] = SpooledTemporaryFile(MAX_SPOOLED_BYTES)  # noqa: SIM115 (`close` closes it)
        self._batch_sizes: list[int] = []

    def close(self) -> None:
        self._file.close()

    def add(self, hashes: NumpyArray, labels: NumpyArray) -> None:
        """Add hashes with their labels, which may only grow from one to the next. A hash keeps its first label."""
        unique_hashes, first_indexes = np.unique(hashes, return_index=True)
        self._file.write(unique_hashes.astype(np.int64).tobytes())
        self._file.write(labels[first_indexes].astype(np.uint32).tobytes())
        self._batch_sizes.append(len(unique_hashes))

    @property
    def memory_needed(self) -> int:
        """The size in bytes of the set that `build` would make now."""
        count = sum(self._batch_sizes)
        return count * (HASH_BYTES + LABEL_BYTES) + _table_size(count)

    def build(self) -> HashSet:
        sorted_hashes = np.empty(sum(self._batch_sizes), np.int64)
        end = 0
        for hashes, _ in self._batches():
            sorted_hashes[end : end + len(hashes)] = hashes
            end += len(hashes)
        sorted_hashes.sort()
        # A hash that is in several batches stays in the array several times, and every search finds the first.
        sorted_labels = np.full(len(sorted_hashes), NO_LABEL, np.uint32)
        for hashes, labels in self._batches():
            ranks = np.searchsorted(sorted_hashes, hashes)
            sorted_labels[ranks] = np.minimum(sorted_labels[ranks], labels)
        return HashSet(sorted_hashes, sorted_labels)

    def _batches(self) -> Iterator[tuple[NumpyArray, NumpyArray]]:
        self._file.seek(0)
        for size in self._batch_sizes:
            hashes = np.frombuffer(self._file.read(size * HASH_BYTES), np.int64)
            yield hashes, np.frombuffer(self._file.read(size * LABEL_BYTES), np.uint32)


class Phrases:
    """The entries of a list, ready to be searched for. It is false if no entry has a word."""

    def __init__(self, by_size: dict[int, HashSet]) -> None:
        """`by_size` has the phrases' windows by their number of words, each labelled with the index of its entry."""
        self._by_size = by_size

    def __bool__(self) -> bool:
        return bool(self._by_size)

    def search(self, words: Spans) -> tuple[NumpyArray, NumpyArray]:
        """Return for each text how many of its words lie in a phrase, and the index of the first entry that it matches.

        That index is -1 for a text that matches no entry.
        """
        is_covered = np.zeros(len(words.starts), bool)
        first_entries = np.full(len(words.counts), np.iinfo(np.int64).max)
        for size, phrases in self._by_size.items():
            first_words, entries = phrases.find(words.windows(size, lowercase=True))
            texts = words.text_indexes(first_words)
            is_full_size = words.counts[texts] >= size  # A shorter text has one window, of fewer words.
            np.minimum.at(first_entries, texts[is_full_size], entries[is_full_size])
            for offset in range(size):
                is_covered[first_words[is_full_size] + offset] = True
        covered_counts = words.sum_by_text(is_covered)
        return covered_counts, np.where(covered_counts > 0, first_entries, -1)


class PhrasesBuilder:
    """Makes `Phrases` from batches of entries.

    An entry is one phrase, unless it has more than `longest` words: then every `longest` consecutive words of it are a
    phrase. Texts are always searched in lower case, so without `lowercase` an entry that has capitals matches nothing.
    """

    def __init__(self, longest: int, lowercase: bool = True) -> None:
        self._longest = longest
        self._lowercase = lowercase
        self._by_size: dict[int, HashSetBuilder] = defaultdict(HashSetBuilder)
        self._entry_count = 0

    def close(self) -> None:
        for builder in self._by_size.values():
            builder.close()

    def add(self, words: Spans, is_entry: NumpyArray | None = None) -> None:
        """Add the texts that have these words as entries, or only those for which the mask `is_entry` is true.

        Their indexes follow those of the entries that were added before.
        """
        counts = words.counts
        if is_entry is not None:
            words = words.where(np.repeat(is_entry, counts))
            counts = counts[is_entry]
        hashes = words.windows(self._longest, self._lowercase)
        entries = np.repeat(np.arange(len(counts)), counts)
        sizes = np.where(hashes == NO_WINDOW, 0, np.minimum(counts, self._longest)[entries])
        for size in np.unique(sizes).tolist():
            if size > 0:
                has_size = sizes == size
                self._by_size[size].add(hashes[has_size], entries[has_size] + self._entry_count)
        self._entry_count += len(counts)

    @property
    def memory_needed(self) -> int:
        return sum(builder.memory_needed for builder in self._by_size.values())

    def build(self) -> Phrases:
        return Phrases({size: builder.build() for size, builder in self._by_size.items()})
