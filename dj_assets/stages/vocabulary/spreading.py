"""The work of the steps in `spread_steps`, which says what a range and a section are.

To cut the ranking into sections, the values of all columns are put in one *order*: by column, and then by rank. Each
range stores its values in that order, in as many equal *parts* as there are partitions, and notes where each part
starts. A range is a random sample of the values, so those starts give even sections, each of which overlaps about two
parts of every range.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import cut_frame, join_small
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.range_tables import range_table
from dj_assets.engine.shuffle import BUFFER_MEMORY_SHARE, hash_ranges, write_ranges
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary import bpe
from dj_assets.stages.vocabulary.categories import codec_for, hash_strings
from dj_assets.stages.vocabulary.column_counts import column_counts
from dj_assets.stages.vocabulary.counting import SLICE_ROWS, read_counts, sum_counts
from dj_assets.stages.vocabulary.criteo_kernels import CODE_BITS
from dj_assets.stages.vocabulary.files import column_file
from dj_assets.stages.vocabulary.ranking import RANK_ORDER, rank, rank_column, to_line_blocks
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Result, Table

STARTS_TABLE = "starts"
SORTING_MEMORY_SHARE = 0.4
"""The rest of a task's memory is for the buffers in which counts wait before and after they are sorted."""
FIBONACCI_FACTOR = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by this spreads 64-bit numbers evenly."""


class _Value(NamedTuple):
    column: int
    total: int
    sort_key: Any


def split_counts(task: TaskContext, spec: VocabularySpec, summaries: Sequence[Table]) -> None:
    """Add up the counts of one partition, and write them in a table for each range, sorted by key."""
    range_count = task.context.recipe.partitions
    batch_bytes = task.compute.batch_bytes
    parts = (part for sums in _sum_partition(task, spec, summaries) for part in cut_frame(sums, batch_bytes))
    frames = map(arrays.to_frame, join_small(map(arrays.to_batch, parts), batch_bytes))
    write_ranges(task, ((frame, hash_ranges(_hash_keys(frame["key"]), range_count)) for frame in frames))


def _sum_partition(task: TaskContext, spec: VocabularySpec, summaries: Sequence[Table]) -> Iterator[pl.DataFrame]:
    if len(summaries) == 1:
        yield from read_counts(task, summaries)
    elif spec.modulus:
        counts = column_counts(task, spec, summaries)
        for index in range(len(spec.columns)):
            for sums in counts.take_sums(index, SORTING_MEMORY_SHARE, in_order=True):
                keys = np.add(sums["key"].to_numpy(), index << CODE_BITS, dtype=np.uint64)
                yield pl.DataFrame({"key": keys, "count": sums["count"]})
    else:
        yield from sum_counts(task, read_counts(task, summaries), SORTING_MEMORY_SHARE)


def _hash_keys(keys: pl.Series) -> NumpyArray:
    if keys.dtype == pl.String:
        return hash_strings(keys).to_numpy()
    hashes: NumpyArray = keys.to_numpy() * FIBONACCI_FACTOR
    hashes ^= hashes >> 32
    hashes *= FIBONACCI_FACTOR
    return hashes


def rank_range(task: TaskContext, spec: VocabularySpec, counts: Sequence[Table], max_values: int | None) -> None:
    """Add up one range's counts, and write the first `max_values` of each column in parts, with the parts' starts."""
    by_column = column_counts(task, spec, counts)
    with SpillBuffer(task.output.scratch(), int(task.memory * BUFFER_MEMORY_SHARE)) as ranked:
        for index in range(len(spec.columns)):
            for values in _head(rank_column(task, spec, by_column, index, SORTING_MEMORY_SHARE), max_values):
                for part in cut_frame(values, task.compute.batch_bytes):
                    ranked.put(index, part.with_columns(column=pl.lit(index, pl.UInt32)))
                task.result.rows += values.height
        in_order = (values for index in ranked.buckets() for values in ranked.take(index))
        _write_parts(task, in_order, task.result.rows)


def rank_words(task: TaskContext, counts: Sequence[Table]) -> None:
    """Add up one range's counts of words, and write as many of the most frequent as a tokenizer is trained on."""
    sums = sum_counts(task, read_counts(task, counts), SORTING_MEMORY_SHARE)
    ranked = task.sort(sums, bpe.WORD_ORDER, SORTING_MEMORY_SHARE, descending=True)
    for words in _head(ranked, bpe.MAX_DISTINCT_WORDS):
        for part in words.iter_slices(SLICE_ROWS):
            task.write(arrays.to_batch(part))


def _head(frames: Iterable[pl.DataFrame], max_rows: int | None) -> Iterator[pl.DataFrame]:
    for frame in frames:
        if max_rows is not None and frame.height >= max_rows:
            yield arrays.to_frame(arrays.copy_batch(arrays.to_batch(frame.head(max_rows))))  # This frees the rest.
            return
        yield frame
        if max_rows is not None:
            max_rows -= frame.height


def _write_parts(task: TaskContext, in_order: Iterable[pl.DataFrame], value_count: int) -> None:
    """Each batch that is written has the values of one column."""
    part_size = -(value_count // -task.context.recipe.partitions)
    written = 0
    for values in in_order:
        while values.height:
            part, rows_in_part = divmod(written, part_size)
            batch = arrays.to_batch(values.head(part_size - rows_in_part))
            if rows_in_part == 0:
                task.write(batch[:1], STARTS_TABLE)
            task.write_in_turn(batch, range_table(part))
            written += len(batch)
            values = values.slice(len(batch))


def write_section(task: TaskContext, spec: VocabularySpec, ranges: Sequence[Result], number: int) -> None:
    """Write one section's lines, in a file for each of its columns."""
    starts_by_range = [_read_starts(task, result) for result in ranges]
    bounds = _section_bounds(starts_by_range, number, task.context.recipe.partitions)
    if bounds is None:
        return
    with SpillBuffer(task.output.scratch(), int(task.memory * BUFFER_MEMORY_SHARE)) as by_column:
        for result, starts in zip(ranges, starts_by_range, strict=True):
            for part in _overlapping_parts(starts, *bounds):
                for batch in task.read(result.table(range_table(part))):
                    if (values := _within(batch, *bounds)) is not None:
                        by_column.put(batch["column"][0].as_py(), values)
        for index in by_column.buckets():
            ranked = rank(task, by_column.take(index), SORTING_MEMORY_SHARE)
            with BlobWriter(task.output) as file:
                for block in to_line_blocks(codec_for(spec.modulus), ranked):
                    file.write(block.text)
                    task.result.rows += block.lines
                task.result.files[column_file(index)] = file.finish()


def _read_starts(task: TaskContext, result: Result) -> list[_Value]:
    batches = task.read(result.table(STARTS_TABLE))
    return [_value_at(batch, row) for batch in batches for row in range(len(batch))]


def _value_at(batch: pa.RecordBatch, row: int) -> _Value:
    return _Value(*(batch[name][row].as_py() for name in ("column", *RANK_ORDER)))


def _reverse_order(value: _Value) -> tuple[int, int, Any]:
    """Return what is greater for a value that comes earlier. Python orders strings as Polars orders their UTF-8."""
    return -value.column, value.total, value.sort_key


def _is_before(value: _Value, other: _Value) -> bool:
    return _reverse_order(value) > _reverse_order(other)


def _section_bounds(
    starts_by_range: Sequence[list[_Value]], number: int, section_count: int
) -> tuple[_Value, _Value | None] | None:
    """Return a section's first value, and that of the next section if there is one. Return None if it is empty."""
    starts = sorted((start for starts in starts_by_range for start in starts), key=_reverse_order, reverse=True)
    first = number * len(starts) // section_count
    end = (number + 1) * len(starts) // section_count
    if first == end:
        return None
    return starts[first], starts[end] if end < len(starts) else None


def _overlapping_parts(starts: list[_Value], first: _Value, end: _Value | None) -> Iterator[int]:
    for part, start in enumerate(starts):
        ends_before = part + 1 < len(starts) and not _is_before(first, starts[part + 1])
        if not ends_before and (end is None or _is_before(start, end)):
            yield part


def _within(batch: pa.RecordBatch, first: _Value, end: _Value | None) -> pl.DataFrame | None:
    """Return the ranked values of a batch from `first` to just before `end`, or None if it has none of them."""
    start_row = _rows_before(batch, first)
    end_row = len(batch) if end is None else _rows_before(batch, end)
    if start_row == end_row:
        return None
    return arrays.to_frame(arrays.copy_batch(batch.select(RANK_ORDER)[start_row:end_row]))


def _rows_before(batch: pa.RecordBatch, value: _Value) -> int:
    if not _is_before(_value_at(batch, 0), value):
        return 0
    if _is_before(_value_at(batch, len(batch) - 1), value):
        return len(batch)
    return bisect_left(range(len(batch)), True, key=lambda row: not _is_before(_value_at(batch, row), value))
