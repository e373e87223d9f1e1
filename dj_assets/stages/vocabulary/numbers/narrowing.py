"""Cuts down the counts of a partition's numbers, in a way that leaves the quantiles of all partitions exactly the same.

Each partition sorts its counts, and describes them in *blocks* of consecutive keys. If every number were the first of
its block, each quantile would be too low, and if it were the last, too high. So the blocks of all partitions give a
*window* of keys for each quantile. All that matters of the numbers between two windows is how many they are.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.counting import SLICE_ROWS, read_counts, sum_counts, sum_sorted
from dj_assets.stages.vocabulary.numbers.facts import counts_table
from dj_assets.stages.vocabulary.numbers.quantiles import quantile_keys
from dj_assets.stages.vocabulary.numbers.summaries import SUMMING_MEMORY_SHARE, total_counted, total_counts, total_facts
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.records import Result

BLOCKS_PER_BUCKET = 128
"""A window is one or two blocks wide, so the windows have about one key in a hundred."""
MIN_BLOCK_KEYS = 64
"""Every partition reads all blocks, so these have to be far fewer than the keys."""


def _blocks_table(spec: VocabularySpec, column: str) -> str:
    return f"{counts_table(spec, column)} blocks"


def _bucket_count(spec: VocabularySpec, column: str) -> int:
    count = spec.buckets[column]
    assert isinstance(count, int)
    return count


def sort_partition(task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result]) -> None:
    """Write the total counts of a partition's pieces, and the `first` key, `last` key and `count` of their blocks."""
    task.result.rows = sum(summary.rows for summary in summaries)
    task.result.facts = total_facts(spec, summaries)
    for column in spec.with_quantiles:
        table = counts_table(spec, column)
        most_keys = sum(summary.table(table).rows for summary in summaries)
        if most_keys == 0:
            continue
        block_keys = max(most_keys // (BLOCKS_PER_BUCKET * _bucket_count(spec, column)), MIN_BLOCK_KEYS)
        block_parts = []
        keys_seen = 0
        for chunk in total_counts(task, spec, summaries, column):
            for counts in chunk.iter_slices(SLICE_ROWS):
                task.write(arrays.to_batch(counts), table)
                block_parts.append(_block_parts(counts, keys_seen, block_keys))
                keys_seen += counts.height
        task.close_table(table)
        parts_by_block = pl.concat(block_parts).group_by("block", maintain_order=True)
        blocks = parts_by_block.agg(pl.min("first"), pl.max("last"), pl.sum("count")).drop("block")
        task.write_in_turn(arrays.to_batch(blocks), _blocks_table(spec, column))


def _block_parts(counts: pl.DataFrame, keys_before: int, block_keys: int) -> pl.DataFrame:
    """Describe what sorted counts have of each block. The first and the last block may go on beyond them."""
    starts = np.union1d(0, np.arange(-keys_before % block_keys, counts.height, block_keys))
    keys = counts["key"].to_numpy()
    return pl.DataFrame(
        {
            "block": (keys_before + starts) // block_keys,
            "first": keys[starts],
            "last": keys[np.append(starts[1:], counts.height) - 1],
            "count": np.add.reduceat(counts["count"].to_numpy(), starts),
        }
    )


def narrow_partition(task: TaskContext, spec: VocabularySpec, partitions: Sequence[Result], number: int) -> None:
    """Write one partition's counts, with those between each two windows under one key."""
    own = partitions[number]
    task.result.rows = own.rows
    task.result.facts = own.facts
    for column in spec.with_quantiles:
        table = counts_table(spec, column)
        if own.table(table).rows == 0:
            continue
        lowest, highest = (_bound_quantiles(task, spec, partitions, column, end) for end in ("first", "last"))
        narrowed = _join_between_windows(read_counts(task, [own.table(table)]), lowest, highest)
        for chunk in sum_counts(task, narrowed, SUMMING_MEMORY_SHARE):
            for counts in chunk.iter_slices(SLICE_ROWS):
                task.write_in_turn(arrays.to_batch(counts), table)


def _bound_quantiles(
    task: TaskContext, spec: VocabularySpec, partitions: Sequence[Result], column: str, end: str
) -> NumpyArray:
    """Return the key that each quantile would have if all numbers were at one `end` of their blocks."""
    blocks = read_counts(task, [result.table(_blocks_table(spec, column)) for result in partitions])
    counts = (pl.DataFrame({"key": frame[end], "count": frame["count"]}) for frame in blocks)
    sorted_counts = sum_counts(task, counts, SUMMING_MEMORY_SHARE)
    return quantile_keys(sorted_counts, total_counted(partitions, column), _bucket_count(spec, column))


def _join_between_windows(
    sorted_counts: Iterable[pl.DataFrame], lowest: NumpyArray, highest: NumpyArray
) -> Iterator[pl.DataFrame]:
    """Replace each key that is in no window with the first key after the window below it.

    There always is such a window, since the first quantile is the smallest number.
    """
    for counts in sorted_counts:
        keys = counts["key"].to_numpy()
        windows_below = highest.searchsorted(keys, "left")
        is_in_window = lowest.searchsorted(keys, "right") > windows_below
        joined_keys = np.where(is_in_window, keys, highest[windows_below - 1] + 1)
        yield sum_sorted(pl.DataFrame({"key": joined_keys, "count": counts["count"]}))
