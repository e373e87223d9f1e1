"""Joins matching documents into clusters. Documents are numbers here, and the lowest in a cluster survives."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.engine.task import TaskContext
from dj_assets.kernels import MASK, helper, kernel

ALONE, SURVIVES = 0, -1
"""What a document's entry may be. Otherwise it is one more than the number of an earlier document of its cluster."""


def find_clusters(
    task: TaskContext, signatures: Iterable[tuple[Array, pa.RecordBatch]], count: int, distance: int
) -> Array:
    """An entry for each document. A duplicate's leads straight to its survivor."""
    if count * 8 < task.memory // 4:
        links = np.zeros(count, np.int64)
    else:
        file = task.enter_context(tempfile.TemporaryFile(dir=task.output.scratch()))  # noqa: SIM115
        links = np.asarray(np.memmap(file, np.int64, "w+", shape=count))
    for chunk in task.sort(_entries(signatures, links), ["band"], share=0.75):
        band = pl.col("band")
        shared = chunk.filter((band == band.shift(1)) | (band == band.shift(-1)))
        bands, numbers = (shared[name].to_numpy(writable=True) for name in ("band", "number"))
        checks = shared["check"].to_numpy(writable=True) if "check" in shared.columns else bands
        _link_matches(bands, checks, numbers, distance, np.empty(len(bands), np.int64), links)
    _flatten(links)
    return links


def _entries(signatures: Iterable[tuple[Array, pa.RecordBatch]], links: Array) -> Iterator[pl.DataFrame]:
    """One for each band. Copies within a batch are joined here, so that a million of them make no large chunk."""
    for numbers, batch in signatures:
        bands = arrays.to_numpy(batch["bands"])
        has_check = "check" in batch.schema.names
        whole, checks = bands.sum(axis=1), arrays.to_numpy(batch["check"]) if has_check else bands[:, 0]
        order = np.argsort(whole, kind="stable")
        is_copy = (np.diff(whole[order]) == 0) & (np.diff(checks[order]) == 0)
        copies, originals = order[1:][is_copy], order[:-1][is_copy]
        _link_pairs(numbers[copies], numbers[originals], links)
        rows = np.delete(np.arange(len(numbers)), copies)
        columns = {"number": numbers, "check": checks} if has_check else {"number": numbers}
        repeated = {name: np.repeat(values[rows], bands.shape[1]) for name, values in columns.items()}
        yield pl.DataFrame({"band": bands[rows].ravel(), **repeated})


@helper
def _survivor(links: Array, number: int) -> int:
    while links[number] > 0:
        above = links[number] - 1
        if links[above] > 0:
            links[number] = links[above]
        number = above
    return number


@helper
def _join(links: Array, one: int, other: int) -> None:
    one, other = _survivor(links, one), _survivor(links, other)
    if one != other:
        links[min(one, other)], links[max(one, other)] = SURVIVES, min(one, other) + 1


@helper
def _is_within(difference: int, distance: int) -> bool:
    spare, rest = distance - (difference < 0), difference & MASK
    for _ in range(spare):
        rest &= rest - 1
    return spare >= 0 and rest == 0


@kernel(interpreted_rate=1_000_000)
def _link_pairs(ones: Array, others: Array, links: Array) -> None:
    for pair in range(len(ones)):
        _join(links, ones[pair], others[pair])


@kernel(interpreted_rate=600_000)
def _link_matches(bands: Array, checks: Array, numbers: Array, distance: int, distinct: Array, links: Array) -> None:
    """Each entry is compared with one of each check that its band has shown so far."""
    count = 0
    for entry in range(len(bands)):
        if entry and bands[entry] != bands[entry - 1]:
            count = 0
        is_new = True
        for earlier in distinct[:count]:
            if _is_within(checks[entry] ^ checks[earlier], distance):
                _join(links, numbers[entry], numbers[earlier])
                if checks[entry] == checks[earlier]:
                    is_new = False
                    break
        if is_new:
            distinct[count] = entry
            count += 1


@kernel(interpreted_rate=15_000_000)
def _flatten(links: Array) -> None:
    for number in range(len(links)):
        if links[number] > 0 and links[links[number] - 1] > 0:
            links[number] = links[links[number] - 1]
