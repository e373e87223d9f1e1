"""Sorts more rows than fit in memory. Dedup, counting, ranking and shuffling all come down to this.

Rows that do not fit go through a sample sort. They are written to disk in *batches* that do fit, while a sample of
their keys is taken. *Pivots* from that sample then cut every batch into *buckets*, each for one range of keys, and each
bucket is sorted by itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from dj_assets.columnar.rebatch import cut_frame
from dj_assets.columnar.spill import SpillBuffer

SORT_MEMORY_FACTOR = 5
"""A sort needs this many times the size of its rows: it holds its input, its keys and its output, and the caller then
works on that output."""
SAMPLES_PER_BATCH = 64
"""How many keys are drawn from each batch to choose the pivots from."""
SAMPLES_PER_BUCKET = SAMPLES_PER_BATCH * 3 // 4
"""A bucket is meant to be smaller than a batch, so that one that comes out too large by chance still fits."""
SPILLED_PART_BYTES = 4 << 20
"""A batch goes to disk in parts of this size, because writing a frame copies it several times."""
PACKED_ROW_BITS = 63
"""The most bits that a row may need for `sort` to pack it into one number."""
STRING_VIEW_BYTES = 16
"""What Polars holds for each string besides its bytes, and leaves out of `estimated_size`."""


def sorted_chunks(
    frames: Iterable[pl.DataFrame], by: Sequence[str], memory: int, scratch: Path, descending: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield all rows in order, in chunks that suit `memory` bytes, using the folder `scratch` if they do not fit.

    A row's key is its values in the columns `by`. Rows with equal keys come in one chunk, in any order.
    """
    batches = _gather_batches(frames, memory // SORT_MEMORY_FACTOR)
    # One variable holds every batch in turn, so that no more than one is in memory.
    batch, is_last = next(batches, (None, True))
    if batch is None:
        return
    if is_last:
        batch = sort(batch, by, descending)
        yield batch
        return
    with SpillBuffer(scratch) as spill:
        samples: list[pl.DataFrame] = []
        while batch is not None:
            for part in cut_frame(batch, SPILLED_PART_BYTES):
                spill.put(_unsorted_bucket(len(samples)), part)
            del part
            samples.append(batch.select(by).sample(SAMPLES_PER_BATCH, with_replacement=True, seed=0))
            batch, _ = next(batches, (None, True))
        pivots = pl.concat(samples).sort(by).gather_every(SAMPLES_PER_BUCKET).unique(maintain_order=True)
        for index in range(len(samples)):
            _cut_into_buckets(sort(pl.concat(spill.take(_unsorted_bucket(index))), by), pivots, spill)
        for bucket in sorted(spill.buckets(), reverse=descending):
            yield sort(pl.concat(spill.take(bucket)), by, descending)


def _unsorted_bucket(batch_index: int) -> int:
    """Return the bucket in which a batch waits until the pivots are known."""
    return -1 - batch_index


def sort(frame: pl.DataFrame, by: Sequence[str], descending: bool = False) -> pl.DataFrame:
    """Sort a frame in memory.

    If its columns are unsigned integers whose ranges fit in 63 bits together, each row is packed into one number, with
    the keys in the highest bits. NumPy sorts those numbers several times faster than Polars sorts the rows.
    """
    if frame.height < 2 or not all(dtype in (pl.UInt32, pl.UInt64) for dtype in frame.dtypes):
        return frame.sort(by, descending=descending)
    keys_first = dict.fromkeys([*by, *frame.columns])
    columns = {name: frame[name].to_numpy() for name in keys_first}
    lowest = {name: int(values.min()) for name, values in columns.items()}
    bits = {name: (int(values.max()) - lowest[name]).bit_length() for name, values in columns.items()}
    if sum(bits.values()) > PACKED_ROW_BITS:
        return frame.sort(by, descending=descending)

    first_name, *later_names = columns
    packed = np.subtract(columns[first_name], lowest[first_name], dtype=np.uint64)
    for name in later_names:
        packed <<= bits[name]
        packed += columns[name]
        packed -= lowest[name]

    if descending:  # Inverting the bits reverses the order, and is quicker than working on a reversed view.
        np.invert(packed, out=packed)
    packed.sort()
    if descending:
        np.invert(packed, out=packed)

    for name in reversed(columns):
        if name == first_name:
            values = packed
        else:
            values = packed & ((1 << bits[name]) - 1)
            packed >>= bits[name]
        values += lowest[name]
        columns[name] = values.astype(columns[name].dtype, copy=False)
    return pl.DataFrame({name: columns[name] for name in frame.columns})


def _gather_batches(frames: Iterable[pl.DataFrame], max_bytes: int) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Join the frames into batches of about `max_bytes`, and yield each with whether it is the last."""
    pending: list[pl.DataFrame] = []
    pending_bytes = 0

    def take_pending() -> pl.DataFrame:
        """Join the pending frames.

        This keeps no reference to the batch, so that the caller can free it while this generator waits.
        """
        batch = pl.concat(pending)
        pending.clear()
        return batch

    for frame in frames:
        string_count = frame.height * frame.dtypes.count(pl.String())
        frame_bytes = int(frame.estimated_size()) + STRING_VIEW_BYTES * string_count
        if frame_bytes == 0:
            continue
        if pending and pending_bytes + frame_bytes > max_bytes:
            yield take_pending(), False
            pending_bytes = 0
        pending.append(frame)
        pending_bytes += frame_bytes
    if pending:
        yield take_pending(), True


def _cut_into_buckets(sorted_batch: pl.DataFrame, pivots: pl.DataFrame, spill: SpillBuffer) -> None:
    """Put each row into bucket n, where n is how many pivots are at or below its key."""
    key = pl.col(pivots.columns[0]) if pivots.width == 1 else pl.struct(pivots.columns)
    cuts = sorted_batch.select(key).to_series().search_sorted(pivots.select(key).to_series(), "left")
    for bucket, (start, end) in enumerate(pairwise([0, *cuts, sorted_batch.height])):
        if end > start:
            spill.put(bucket, sorted_batch[start:end])
