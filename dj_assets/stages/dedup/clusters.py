"""Joins matching documents into clusters, with a union-find.

Here a document is just its *number*, which is its index among all the documents. The document with the lowest number
in a cluster is called its *survivor* here, though the setting `keep` may later choose another. The union-find is the
array `links`, which has one *link* for each document: `ALONE`, `SURVIVES`, or else one more than the number of an
earlier document of the same cluster.

A document's *signature* is a few hashes of its text. Two documents match if their signatures share a value in `bands`,
and their values of `check` differ in at most `max_distance` bits. Signatures without a `check` match on a band alone.

A function marked `@kernel` is compiled with Numba when there is enough work for that to pay.
"""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import HASH_MASK

ALONE = 0
"""The link of a document that matches no other."""
SURVIVES = -1
"""The link of the survivor of a cluster."""

NumberedSignatures = Iterable[tuple[NumpyArray, pa.RecordBatch]]
"""Pairs of the numbers of some documents, and a batch of their signatures."""


def find_clusters(
    task: TaskContext, signatures: NumberedSignatures, document_count: int, max_distance: int
) -> NumpyArray:
    """Return the link of each document. A duplicate's link leads straight to its survivor."""
    links = _allocate_links(task, document_count)
    band = pl.col("band")
    for chunk in task.sort(_band_entries(signatures, links), ["band"], share=0.75):
        candidates = chunk.filter((band == band.shift(1)) | (band == band.shift(-1)))
        bands = candidates["band"].to_numpy(writable=True)
        numbers = candidates["number"].to_numpy(writable=True)
        checks = candidates["check"].to_numpy(writable=True) if "check" in candidates.columns else bands
        _link_matches(bands, checks, numbers, max_distance, np.empty(len(bands), np.int64), links)
    _link_to_survivors(links)
    return links


def _allocate_links(task: TaskContext, document_count: int) -> NumpyArray:
    """Return links that are all `ALONE`. From a quarter of the task's memory on, they are in a mapped file."""
    if document_count * np.dtype(np.int64).itemsize < task.memory // 4:
        return np.zeros(document_count, np.int64)
    file = task.enter_context(tempfile.TemporaryFile(dir=task.output.scratch()))  # noqa: SIM115 (the task closes it)
    return np.asarray(np.memmap(file, np.int64, "w+", shape=document_count))


def _band_entries(signatures: NumberedSignatures, links: NumpyArray) -> Iterator[pl.DataFrame]:
    """Yield one row for each band of each document, with the columns `band`, `number` and, if there is one, `check`.

    Equal signatures within a batch are linked here, and only one of them is yielded. Sorting puts equal bands into
    one chunk, so a million copies of a document would otherwise make a chunk that does not fit in memory.
    """
    for numbers, batch in signatures:
        bands = arrays.to_numpy(batch["bands"])
        has_check = "check" in batch.schema.names
        checks = arrays.to_numpy(batch["check"]) if has_check else bands[:, 0]
        copies, originals = _find_copies(bands, checks)
        _link_pairs(numbers[copies], numbers[originals], links)

        distinct_rows = np.delete(np.arange(len(numbers)), copies)
        band_count = bands.shape[1]
        columns = {"band": bands[distinct_rows].ravel(), "number": np.repeat(numbers[distinct_rows], band_count)}
        if has_check:
            columns["check"] = np.repeat(checks[distinct_rows], band_count)
        yield pl.DataFrame(columns)


def _find_copies(bands: NumpyArray, checks: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """Return the indexes of the rows that repeat an earlier row's signature, and the index of each earlier row."""
    band_sums = bands.sum(axis=1)  # The bands are hashes, so their sum is a hash of them all.
    order = np.argsort(band_sums, kind="stable")
    equals_previous = (np.diff(band_sums[order]) == 0) & (np.diff(checks[order]) == 0)
    return order[1:][equals_previous], order[:-1][equals_previous]


@kernel_helper
def _find_survivor(links: NumpyArray, number: int) -> int:
    """Follow a document's links to its survivor, and shorten the path on the way."""
    while links[number] > 0:
        parent = links[number] - 1
        if links[parent] > 0:
            links[number] = links[parent]
        number = parent
    return number


@kernel_helper
def _merge_clusters(links: NumpyArray, first: int, second: int) -> None:
    first_survivor = _find_survivor(links, first)
    second_survivor = _find_survivor(links, second)
    if first_survivor != second_survivor:
        survivor = min(first_survivor, second_survivor)
        links[survivor] = SURVIVES
        links[max(first_survivor, second_survivor)] = survivor + 1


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


@kernel(interpreted_rate=15_000_000)
def _link_to_survivors(links: NumpyArray) -> None:
    """Point every duplicate straight at its survivor. One pass is enough, since links lead to earlier documents."""
    for number in range(len(links)):
        if links[number] > 0:
            parent_link = links[links[number] - 1]
            if parent_link > 0:
                links[number] = parent_link
