"""Sorting more rows than fit in memory. Dedup, counting, ranking and shuffling all reduce to it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from dj_assets.columnar.spill import SpillBuffer

COPIES = 5
"""A sort holds its input, its keys and its output, and the caller then works on that."""
SAMPLES_PER_RUN = 64
UNSORTED = -1


def sorted_chunks(
    frames: Iterable[pl.DataFrame], by: Sequence[str], memory: int, scratch: Path, descending: bool = False
) -> Iterator[pl.DataFrame]:
    """All rows in order, in chunks that suit `memory`. Rows with equal keys come in one chunk, in any order.

    Past the limit it is a sample sort: runs go to disk, are cut at sampled keys, and each slice is sorted by itself.
    """
    runs = _gather(frames, memory // COPIES)
    run, is_last = next(runs, (None, True))
    if is_last:
        if run is not None:
            run = sort(run, by, descending)
            yield run
        return
    with SpillBuffer(scratch) as shelf:
        samples = []
        while run is not None:
            shelf.put(UNSORTED, run)
            samples.append(run.select(by).sample(SAMPLES_PER_RUN, with_replacement=True, seed=0))
            run, _ = next(runs, (None, True))
        cuts = pl.concat(samples).sort(by).gather_every(SAMPLES_PER_RUN * 3 // 4).unique(maintain_order=True)
        for run in shelf.take(UNSORTED):
            _cut(sort(run, by), cuts, shelf)
        for pile in sorted(shelf.piles(), reverse=descending):
            yield sort(pl.concat(shelf.take(pile)), by, descending)


def sort(frame: pl.DataFrame, by: Sequence[str], descending: bool = False) -> pl.DataFrame:
    """Where a whole row fits in 64 bits, it is sorted as one number, which NumPy does several times faster."""
    if frame.height < 2 or not all(kind in (pl.UInt32, pl.UInt64) for kind in frame.dtypes):
        return frame.sort(by, descending=descending)
    columns = {name: frame[name].to_numpy() for name in dict.fromkeys([*by, *frame.columns])}
    lowest = {name: int(values.min()) for name, values in columns.items()}
    bits = {name: (int(values.max()) - lowest[name]).bit_length() for name, values in columns.items()}
    if sum(bits.values()) > 63:
        return frame.sort(by, descending=descending)
    packed = np.zeros(frame.height, np.uint64)
    for name, values in columns.items():
        packed <<= bits[name]
        packed += values
        packed -= lowest[name]
    packed.sort()
    packed = packed[::-1] if descending else packed
    for name in reversed(columns):
        values = packed & (1 << bits[name]) - 1
        values += lowest[name]
        columns[name] = values.astype(columns[name].dtype, copy=False)
        packed >>= bits[name]
    return pl.DataFrame({name: columns[name] for name in frame.columns})


def _gather(frames: Iterable[pl.DataFrame], limit: int) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Runs of about `limit` bytes, each with whether it is the last."""
    held: list[pl.DataFrame] = []
    size = 0

    def release() -> pl.DataFrame:
        run = pl.concat(held)
        held.clear()
        return run

    for frame in frames:
        # Polars leaves a string's 16-byte view out of its estimate.
        weight = int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
        if held and weight and size + weight > limit:
            yield release(), False
            size = 0
        if weight:
            held.append(frame)
            size += weight
    if held:
        yield release(), True


def _cut(run: pl.DataFrame, cuts: pl.DataFrame, shelf: SpillBuffer) -> None:
    """Pile n gets the rows of a sorted run that have n cuts at or below them."""
    key = pl.col(cuts.columns[0]) if cuts.width == 1 else pl.struct(cuts.columns)
    starts = run.select(key).to_series().search_sorted(cuts.select(key).to_series(), "left")
    for pile, (start, end) in enumerate(zip([0, *starts], [*starts, run.height], strict=True)):
        if end > start:
            shelf.put(pile, run[start:end])
