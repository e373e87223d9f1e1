"""Writes a partition's run, and reads a host's share of the rows from all runs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.sizes import row_sizes
from dj_assets.engine.task import TaskContext
from dj_assets.stages.shards.mixing.dataset.facts import MEASURES, Cut, RunFacts, RunTable
from dj_assets.stages.shards.mixing.sizes import Sizer
from dj_assets.stages.shards.ordering import sort_rows
from dj_assets.store.records import Result

PLACE_COLUMNS = ("_stream", "_order")
MIN_TABLE_BYTES = 8 << 20
"""A run is not cut into tables that are smaller than this."""


def sort_by_place(task: TaskContext, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return sort_rows(task, batches, [*PLACE_COLUMNS, "_key"])


def write_run(task: TaskContext, sizer: Sizer, batches: Iterable[pa.RecordBatch], seed: int) -> list[RunTable]:
    """Sort labelled rows, and write them and their measures. There is at most one table for each partition."""
    total_rows = 0
    total_bytes = 0

    def with_order(batch: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal total_rows, total_bytes
        total_rows += batch.num_rows
        total_bytes += int(row_sizes(batch).sum())
        hashes = arrays.to_frame(batch.select(["_key"])).select(polars_hash.col("_key").nchash.xxh3_64(seed=seed))
        return arrays.with_columns(batch, _order=arrays.to_array(hashes.to_series()))

    tables: dict[str, RunTable] = {}
    rows_written = 0
    for batch in sort_by_place(task, map(with_order, batches)):  # The totals are complete once the sort yields.
        task.write(arrays.with_columns(batch.select(PLACE_COLUMNS), **sizer.measure(batch)), MEASURES)
        table_count = min(task.context.recipe.partitions, total_bytes // MIN_TABLE_BYTES + 1)
        rows_per_table = -(-total_rows // table_count)
        while batch.num_rows:
            number, rows_in_table = divmod(rows_written, rows_per_table)
            rows = batch[: rows_per_table - rows_in_table]
            name = f"run/{number}"
            task.write_in_turn(rows, name)
            table = tables.setdefault(name, RunTable(name=name, first_place=_place_of(rows, 0), last_place=()))
            table["last_place"] = _place_of(rows, -1)
            rows_written += rows.num_rows
            batch = batch[rows.num_rows :]
    return list(tables.values())


def _place_of(rows: pa.RecordBatch, index: int) -> list[int]:
    return [rows[column][index].as_py() for column in PLACE_COLUMNS]


def read_share(task: TaskContext, runs: Sequence[Result], start: Cut, end: Cut | None) -> Iterator[pa.RecordBatch]:
    """Yield the rows between two cuts, run after run. A row that a cut goes through has only its tokens within them."""
    for run in runs:
        for table in run.facts_as(RunFacts)["tables"]:
            if tuple(table["last_place"]) < start.place or (end and tuple(table["first_place"]) > end.place):
                continue
            for batch in task.read(run.table(table["name"])):
                first, _ = _rows_at(batch, start)
                stop = batch.num_rows
                if end:
                    before_end, through_end = _rows_at(batch, end)
                    stop = through_end if end.skipped_tokens else before_end
                if first < stop:
                    yield _trim_tokens(batch[first:stop], start, end)
                if stop < batch.num_rows:
                    break


def _rows_at(rows: pa.RecordBatch, cut: Cut) -> tuple[int, int]:
    """Return how many of these sorted rows are before a cut's place, and how many are before it or at it."""
    first, stop = _equal_range(arrays.to_numpy(rows["_stream"]), cut.stream)
    before, through = _equal_range(arrays.to_numpy(rows["_order"])[first:stop], cut.order)
    return first + before, first + through


def _equal_range(values: NumpyArray, value: int) -> tuple[int, int]:
    exact_value = np.uint64(value)
    return int(np.searchsorted(values, exact_value)), int(np.searchsorted(values, exact_value, "right"))


def _trim_tokens(rows: pa.RecordBatch, start: Cut, end: Cut | None) -> pa.RecordBatch:
    trims_first_row = start.skipped_tokens > 0 and tuple(_place_of(rows, 0)) == start.place
    trims_last_row = end is not None and tuple(_place_of(rows, -1)) == end.place
    if not (trims_first_row or trims_last_row):
        return rows
    offsets, tokens = arrays.offsets_and_values(rows["tokens"])
    if end and trims_last_row:
        offsets[-1] = offsets[-2] + end.skipped_tokens
    if trims_first_row:
        offsets[0] = start.skipped_tokens
    return arrays.with_columns(rows, tokens=arrays.lists_from_values(offsets, tokens))
