"""Joins matching documents into clusters, with a union-find.

Here a document is just its number, and the one with the lowest number in a cluster is called its *root*. The union-find
is the array `links`, which has one *link* for each document: `ALONE`, `ROOT`, or else one more than the number of an
earlier document of the same cluster.

Two documents match if their signatures share a band, and their checks differ in at most `max_distance` bits. Signatures
without a check match on a band alone.

A function marked `@kernel` is compiled with Numba when there is enough work for that to pay.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import HASH_MASK
from dj_assets.stages.dedup.merge.entries import Entries
from dj_assets.stages.dedup.merge.scratch import allocate, chunks

ALONE = 0
"""The link of a document that matches no other."""
ROOT = -1
"""The link of the first document of a cluster."""


class Clusters:
    def __init__(self, task: TaskContext, document_count: int) -> None:
        self._task = task
        self._links = allocate(task, document_count)

    def link_pairs(self, firsts: NumpyArray, seconds: NumpyArray) -> None:
        _link_pairs(_for_kernel(firsts), _for_kernel(seconds), self._links)

    def link_matches(self, entries: Entries, max_distance: int) -> None:
        """Link the documents that match, given entries that are sorted by band."""
        bands = _for_kernel(entries.bands.view(np.int64))
        checks = bands if entries.checks is None else _for_kernel(entries.checks)
        representatives = np.empty(len(bands), np.int64)
        _link_matches(bands, checks, _for_kernel(entries.documents), max_distance, representatives, self._links)

    def as_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield each `document` that is in a cluster and not its root, with that root as its `original`, in order."""
        for rows in chunks(self._task, len(self._links)):
            documents = np.flatnonzero(self._links[rows] > 0) + rows.start
            _link_to_roots(documents, self._links)
            yield arrays.batch_from_numpy(document=documents, original=self._links[documents] - 1)

    def members(self) -> tuple[NumpyArray, NumpyArray, int]:
        """Return the documents that are in clusters, the index of each one's cluster, and how many clusters there are.

        This uses up the links, so no method may be called after it.
        """
        member_count = int(np.count_nonzero(self._links))
        numbers = allocate(self._task, member_count)
        clusters = allocate(self._task, member_count)
        cluster_count = 0
        start = 0
        for rows in chunks(self._task, len(self._links)):
            members = np.flatnonzero(self._links[rows] != ALONE) + rows.start
            end = start + len(members)
            numbers[start:end] = members
            cluster_count = _replace_links_by_clusters(members, cluster_count, self._links)
            clusters[start:end] = self._links[members]
            start = end
        return numbers, clusters, cluster_count


def _for_kernel(values: NumpyArray) -> NumpyArray:
    """Give all arrays one type, so that each kernel is compiled only once."""
    return np.require(values, np.int64, ["C_CONTIGUOUS", "WRITEABLE"])


@kernel_helper
def _find_root(links: NumpyArray, number: int) -> int:
    """Follow a document's links to its root, and shorten the path on the way."""
    while links[number] > 0:
        parent = links[number] - 1
        if links[parent] > 0:
            links[number] = links[parent]
        number = parent
    return number


@kernel_helper
def _merge_clusters(links: NumpyArray, first: int, second: int) -> None:
    first_root = _find_root(links, first)
    second_root = _find_root(links, second)
    if first_root != second_root:
        root = min(first_root, second_root)
        links[root] = ROOT
        links[max(first_root, second_root)] = root + 1


@kernel_helper
def _has_at_most_bits(value: int, max_bits: int) -> bool:
    """Return whether at most `max_bits` bits of a signed 64-bit value are set."""
    # The sign bit is counted apart, because Python gives a negative number infinitely many bits.
    bits_allowed = max_bits - (value < 0)
    remaining = value & HASH_MASK
    for _ in range(bits_allowed):
        remaining &= remaining - 1  # This clears the lowest bit that is set.
    return bits_allowed >= 0 and remaining == 0


@kernel(interpreted_rate=1_000_000)
def _link_pairs(firsts: NumpyArray, seconds: NumpyArray, links: NumpyArray) -> None:
    for pair in range(len(firsts)):
        _merge_clusters(links, firsts[pair], seconds[pair])


@kernel(interpreted_rate=600_000)
def _link_matches(
    bands: NumpyArray,
    checks: NumpyArray,
    numbers: NumpyArray,
    max_distance: int,
    representatives: NumpyArray,
    links: NumpyArray,
) -> None:
    """Link the documents that match, given entries that are sorted by band.

    An entry is compared with one earlier entry for each distinct check in its band. `representatives` is scratch
    space for those entries.
    """
    representative_count = 0
    for entry in range(len(bands)):
        if entry > 0 and bands[entry] != bands[entry - 1]:
            representative_count = 0
        is_new_check = True
        for earlier in representatives[:representative_count]:
            if _has_at_most_bits(checks[entry] ^ checks[earlier], max_distance):
                _merge_clusters(links, numbers[entry], numbers[earlier])
                if checks[entry] == checks[earlier]:
                    is_new_check = False
                    break
        if is_new_check:
            representatives[representative_count] = entry
            representative_count += 1


@kernel(interpreted_rate=5_000_000)
def _link_to_roots(documents: NumpyArray, links: NumpyArray) -> None:
    """Point documents straight at their roots. It must have been done for all earlier ones."""
    for number in documents:
        parent_link = links[links[number] - 1]
        if parent_link > 0:
            links[number] = parent_link


@kernel(interpreted_rate=5_000_000)
def _replace_links_by_clusters(members: NumpyArray, cluster_count: int, links: NumpyArray) -> int:
    """Replace each member's link by the index of its cluster, as has been done for all earlier ones.

    Return how many clusters there are after these.
    """
    for number in members:
        if links[number] == ROOT:
            links[number] = cluster_count
            cluster_count += 1
        else:
            links[number] = links[links[number] - 1]
    return cluster_count
