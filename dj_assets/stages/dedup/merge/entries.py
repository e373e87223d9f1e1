"""Sorts *entries*, of which there is one for each band of each document's signature."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays, searching
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.scratch import chunk_rows

BAND_BITS = 64
SPREADING_FACTOR = np.uint64(0x9E3779B97F4A7C15)
"""Bands are multiplied by this, which spreads them evenly over 64 bits. It is odd, so different ones stay different."""
BUCKET_FILL = 0.75
"""A bucket is meant to be smaller than a chunk, so that one that comes out too large by chance still fits."""


@dataclass(frozen=True)
class Entries:
    bands: NumpyArray
    documents: NumpyArray
    checks: NumpyArray | None
    """None if the method's signatures have no `check`."""

    @classmethod
    def from_signatures(cls, batch: pa.RecordBatch, documents: NumpyArray) -> "Entries":
        if pa.types.is_large_list(batch["bands"].type):  # Each document has any number of bands, each with a check.
            bounds, bands = arrays.offsets_and_values(batch["bands"])
            _, own_checks = arrays.offsets_and_values(batch["check"])
            return cls(bands.view(np.uint64) * SPREADING_FACTOR, np.repeat(documents, np.diff(bounds)), own_checks)
        bands = arrays.to_numpy(batch["bands"]).view(np.uint64)
        band_count = bands.shape[1]
        checks = np.repeat(arrays.to_numpy(batch["check"]), band_count) if "check" in batch.schema.names else None
        return cls(bands.ravel() * SPREADING_FACTOR, np.repeat(documents, band_count), checks)

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch) -> "Entries":
        checks = arrays.to_numpy(batch["check"]) if "check" in batch.schema.names else None
        return cls(arrays.to_numpy(batch["band"]), arrays.to_numpy(batch["document"]), checks)

    def to_batch(self) -> pa.RecordBatch:
        columns = {"band": self.bands, "document": self.documents}
        if self.checks is not None:
            columns["check"] = self.checks
        return arrays.batch_from_numpy(**columns)

    def __len__(self) -> int:
        return len(self.bands)

    def __getitem__(self, rows: NumpyArray | slice) -> "Entries":
        return Entries(self.bands[rows], self.documents[rows], None if self.checks is None else self.checks[rows])

    def with_documents(self, documents: NumpyArray) -> "Entries":
        return Entries(self.bands, documents, self.checks)


def bands_per_document(signatures: pa.RecordBatch) -> int:
    """Return how many bands the documents of a batch have on average, and at least 1."""
    return max(len(signatures["bands"].flatten()) // max(len(signatures), 1), 1)


def take_joined(parts: list[Entries]) -> Entries:
    """Empty a list, which must have an item, and return its entries as one."""
    checks = [part.checks for part in parts if part.checks is not None]
    joined = Entries(
        _concatenate([part.bands for part in parts]),
        _concatenate([part.documents for part in parts]),
        _concatenate(checks) if checks else None,
    )
    parts.clear()
    return joined


def _concatenate(parts: Sequence[NumpyArray]) -> NumpyArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def sort_entries(entries: Entries) -> Entries:
    """Sort by band and then by check. Entries that are equal in both keep their order.

    NumPy sorts numbers several times faster than it finds their order. So each entry's index takes the place of the
    lowest bits of its band, and the few entries that this leaves out of order are sorted again.
    """
    if len(entries) < 2:
        return entries
    index_bits = len(entries).bit_length()
    packed = entries.bands - entries.bands.min()
    packed <<= np.uint64(BAND_BITS - max(int(packed.max()).bit_length(), 1))
    packed >>= index_bits
    packed <<= index_bits
    packed |= np.arange(len(entries), dtype=np.uint64)
    packed.sort()
    ordered = entries[(packed & ((1 << index_bits) - 1)).view(np.int64)]

    bands = ordered.bands
    is_before_previous = bands[1:] < bands[:-1]
    if ordered.checks is not None:
        is_before_previous |= (bands[1:] == bands[:-1]) & (ordered.checks[1:] < ordered.checks[:-1])
    if is_before_previous.any():
        packed >>= index_bits
        _sort_in_place(ordered, searching.find_all(packed, searching.distinct(packed[1:][is_before_previous])))
    return ordered


def _sort_in_place(entries: Entries, rows: NumpyArray) -> None:
    keys = [entries.bands] if entries.checks is None else [entries.checks, entries.bands]
    sorted_rows = rows[np.lexsort([key[rows] for key in keys])]
    for column in (*keys, entries.documents):
        column[rows] = column[sorted_rows]


def sorted_chunks(
    task: TaskContext, parts: Iterable[Entries], expected_count: int, thin_out: Callable[[Entries], Entries]
) -> Iterator[Entries]:
    """Yield all entries in the order of `sort_entries`, in chunks that fit in memory. Equal bands are in one chunk.

    `thin_out` may drop some of the sorted entries that it is given. Each entry passes through it once or twice.
    """
    max_rows = chunk_rows(task)
    bucket_count = int(expected_count / (max_rows * BUCKET_FILL)) + 1
    bucket_starts = np.array([range_start(bucket, bucket_count) for bucket in range(bucket_count)], np.uint64)
    waiting: list[Entries] = []
    waiting_rows = 0
    with SpillBuffer(task.output.scratch()) as spill:

        def spill_waiting() -> None:
            chunk = thin_out(sort_entries(take_joined(waiting)))
            cuts = [*np.searchsorted(chunk.bands, bucket_starts).tolist(), len(chunk)]
            for bucket, (start, end) in enumerate(pairwise(cuts)):
                if end > start:
                    spill.put(bucket, arrays.to_frame(chunk[start:end].to_batch()))

        for part in parts:
            if waiting and waiting_rows + len(part) > max_rows:
                spill_waiting()
                waiting_rows = 0
            waiting.append(part)
            waiting_rows += len(part)
        if waiting and not spill.buckets():
            yield thin_out(sort_entries(take_joined(waiting)))
        elif waiting:
            spill_waiting()
        for bucket in spill.buckets():
            task.compute.stop_if_cancelled()
            waiting += [Entries.from_batch(arrays.to_batch(frame)) for frame in spill.take(bucket)]
            yield thin_out(sort_entries(take_joined(waiting)))


def range_start(number: int, range_count: int) -> int:
    """Return the lowest band in one of so many equally wide ranges."""
    return (number << BAND_BITS) // range_count
