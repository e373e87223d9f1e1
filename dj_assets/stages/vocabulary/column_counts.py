"""Regroups the counts of all pieces, the parts that the source is cut into, by column, and adds them up.

The stored counts of one piece are its *summary*. `categories.py` says what a value's key and code are.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.task import TaskContext
from dj_assets.stages.vocabulary.categories import first_string_keys
from dj_assets.stages.vocabulary.counting import BUFFER_BYTES, SLICE_ROWS, sum_counts
from dj_assets.stages.vocabulary.criteo_kernels import CODE_BITS, add_counts, take_totals
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.records import Table

TABLE_BYTES_PER_CODE = 12
"""What `_TotalsTable` takes for each possible code."""
MAX_CODES_PER_COUNT = 32
"""Making a table is quicker than sorting if there is at least one count for this many possible codes."""


class ColumnCounts:
    """The counts of a table whose values are strings. What does not fit in a small buffer waits in a file."""

    def __init__(self, task: TaskContext, summaries: Sequence[Table], column_count: int) -> None:
        self._task = task
        self._column_count = column_count
        self._by_column = task.enter_context(SpillBuffer(task.output.scratch(), min(task.memory // 8, BUFFER_BYTES)))
        workers = task.compute.workers
        task.compute.run_subtasks(self._add_summaries, [summaries[worker::workers] for worker in range(workers)])

    def _add_summaries(self, summaries: Sequence[Table]) -> None:
        """Regroup several batches at once, since each part that spills to disk costs a write and a read."""
        batches: list[pa.RecordBatch] = []
        size = 0
        for summary in summaries:
            for batch in self._task.read(summary):
                batches.append(batch)
                size += batch.get_total_buffer_size()
                if size > BUFFER_BYTES:
                    self._add_batches(batches)
                    batches = []
                    size = 0
        if batches:
            self._add_batches(batches)

    def _add_batches(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Cut batches that are each sorted by key into their columns, and put the parts under the column's index."""
        first_keys = first_string_keys(self._column_count)
        parts_by_column: list[list[pl.DataFrame]] = [[] for _ in first_keys]
        for frame in map(arrays.to_frame, batches):
            column_starts = [*frame["key"].search_sorted(first_keys, "left"), frame.height]
            for parts, (start, end) in zip(parts_by_column, pairwise(column_starts), strict=True):
                parts.append(frame.slice(start, end - start))
        for index, parts in enumerate(parts_by_column):
            self._by_column.put(index, pl.concat(parts).rechunk())

    def take_sums(self, index: int, memory_share: float, in_order: bool = False) -> Iterator[pl.DataFrame]:
        """Return each `key` of a column once, with its total `count`, and sorted by key if `in_order` is set.

        Threads may each take a column of their own.
        """
        return sum_counts(self._task, self._by_column.take(index), memory_share)


class CriteoColumnCounts(ColumnCounts):
    """The counts of Criteo's click logs. Within its column, a value's key is just its code."""

    def __init__(self, task: TaskContext, summaries: Sequence[Table], column_count: int, modulus: int) -> None:
        super().__init__(task, summaries, column_count)
        self._modulus = modulus
        self._table_pays = MAX_CODES_PER_COUNT * sum(summary.rows for summary in summaries) >= modulus
        self._thread = threading.local()

    def _add_batches(self, batches: Iterable[pa.RecordBatch]) -> None:
        first_keys = np.arange(self._column_count + 1, dtype=np.uint64) << CODE_BITS
        keys_by_column: list[list[NumpyArray]] = [[] for _ in range(self._column_count)]
        counts_by_column: list[list[NumpyArray]] = [[] for _ in range(self._column_count)]
        largest_count = 0
        for batch in batches:
            keys = arrays.to_numpy(batch["key"])
            counts = arrays.to_numpy(batch["count"])
            largest_count = max(largest_count, int(counts.max()))
            for index, (start, end) in enumerate(pairwise(keys.searchsorted(first_keys).tolist())):
                if end > start:
                    keys_by_column[index].append(keys[start:end])
                    counts_by_column[index].append(counts[start:end])
        count_type = np.uint32 if largest_count < 2**32 else np.uint64
        for index in range(self._column_count):
            if keys_by_column[index]:
                codes = np.concatenate(keys_by_column[index], dtype=np.uint32)  # The cast drops the column's bits.
                counts = np.concatenate(counts_by_column[index], dtype=count_type)
                self._by_column.put(index, pl.DataFrame({"key": codes, "count": counts}))

    def take_sums(self, index: int, memory_share: float, in_order: bool = False) -> Iterator[pl.DataFrame]:
        parts = self._by_column.take(index)
        table_fits = TABLE_BYTES_PER_CODE * self._modulus <= self._task.memory * memory_share
        if not (table_fits and self._table_pays):
            return sum_counts(self._task, (part.cast({"count": pl.UInt64}) for part in parts), memory_share)
        if not hasattr(self._thread, "table"):
            self._thread.table = _TotalsTable(self._modulus)
        table: _TotalsTable = self._thread.table
        return table.sum(parts, in_order)


def column_counts(task: TaskContext, spec: VocabularySpec, summaries: Sequence[Table]) -> ColumnCounts:
    """Regroup stored counts, each batch of which is sorted by key."""
    if spec.modulus:
        return CriteoColumnCounts(task, summaries, len(spec.columns), spec.modulus)
    return ColumnCounts(task, summaries, len(spec.columns))


class _TotalsTable:
    """Adds counts up in a place for every possible code. It is left empty for the next column."""

    def __init__(self, modulus: int) -> None:
        self._totals = np.zeros(modulus, np.uint64)
        self._seen = np.empty(modulus + 1, np.uint32)  # The kernel writes one code past those that it keeps.

    def sum(self, parts: Iterable[pl.DataFrame], in_order: bool) -> Iterator[pl.DataFrame]:
        seen_count = 0
        for part in parts:
            codes = part["key"].to_numpy()
            seen_count = add_counts(codes, part["count"].to_numpy(), self._totals, self._seen, seen_count)
        if in_order:
            self._seen[:seen_count].sort()
        for start in range(0, seen_count, SLICE_ROWS):
            codes = self._seen[start : min(start + SLICE_ROWS, seen_count)].copy()
            counts = np.empty(len(codes), np.uint64)
            take_totals(codes, self._totals, counts)
            yield pl.DataFrame({"key": codes, "count": counts})
