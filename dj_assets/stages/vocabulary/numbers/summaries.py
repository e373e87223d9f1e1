"""Writes the summary of one piece's numbers, and reads the summaries of all pieces together."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.task import TaskContext
from dj_assets.rows.splits import Splitter
from dj_assets.stages.vocabulary.counting import BUFFER_BYTES, SLICE_ROWS, sum_counts
from dj_assets.stages.vocabulary.numbers.encoder import log_if_finite
from dj_assets.stages.vocabulary.numbers.facts import NumberFacts, StoredMoments, counts_table
from dj_assets.stages.vocabulary.numbers.moments import Moments, moments_of
from dj_assets.stages.vocabulary.numbers.quantiles import count_numbers
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.records import Result

SUMMING_MEMORY_SHARE = 0.3
"""The share of the task's memory in which counts are sorted. Nearly every float is distinct, so they soon fill it."""


class _BatchSummary(NamedTuple):
    rows: int
    moments: dict[str, Moments]
    counts: dict[str, pl.DataFrame]


def summarize_numbers(
    task: TaskContext, spec: VocabularySpec, batches: Iterable[pa.RecordBatch], splitter: Splitter
) -> None:
    """Give the task's result its `NumberFacts`, and a table of counts for each column that gets quantiles."""
    moments = dict.fromkeys(spec.standardized, Moments())
    counted = dict.fromkeys(spec.with_quantiles, 0)
    with SpillBuffer(task.output.scratch(), min(task.memory // 8, BUFFER_BYTES)) as counts_by_column:
        for summary in task.compute.map(partial(_summarize_batch, spec, splitter), batches):
            task.result.rows += summary.rows
            for name in spec.standardized:
                moments[name] = moments[name].plus(summary.moments[name])
            for index, name in enumerate(spec.with_quantiles):
                if len(summary.counts[name]):
                    counted[name] += int(summary.counts[name]["count"].sum())
                    counts_by_column.put(index, summary.counts[name])
        for index in counts_by_column.buckets():
            table = counts_table(spec, spec.with_quantiles[index])
            for chunk in sum_counts(task, counts_by_column.take(index), SUMMING_MEMORY_SHARE):
                for part in chunk.iter_slices(SLICE_ROWS):
                    task.write(arrays.to_batch(part), table)
            task.close_table(table)
    task.result.facts = NumberFacts(moments={name: _to_store(each) for name, each in moments.items()}, counted=counted)


def _summarize_batch(spec: VocabularySpec, splitter: Splitter, batch: pa.RecordBatch) -> _BatchSummary:
    fitted_splits = [index for index, split in enumerate(splitter.names) if split in spec.config.fit]
    numbers = arrays.to_numpy(batch["dense"])[np.isin(splitter.assign(batch), fitted_splits)]

    def finite_numbers(name: str) -> NumpyArray:
        column = numbers[:, spec.rows.numeric.index(name)]
        finite: NumpyArray = column[np.isfinite(column)]
        return finite

    moments = {}
    for name in spec.standardized:
        column = finite_numbers(name)
        moments[name] = moments_of(log_if_finite(column) if spec.standardizes_log else column)
    counts = {name: count_numbers(finite_numbers(name)) for name in spec.with_quantiles}
    return _BatchSummary(len(numbers), moments, counts)


def _to_store(moments: Moments) -> StoredMoments:
    return StoredMoments(
        values=moments.values, total=str(moments.total), total_of_squares=str(moments.total_of_squares)
    )


def total_moments(summaries: Sequence[Result], column: str) -> Moments:
    total = Moments()
    for summary in summaries:
        stored = summary.facts_as(NumberFacts)["moments"][column]
        total = total.plus(Moments(stored["values"], Fraction(stored["total"]), Fraction(stored["total_of_squares"])))
    return total


def total_counted(summaries: Sequence[Result], column: str) -> int:
    return sum(summary.facts_as(NumberFacts)["counted"][column] for summary in summaries)


def total_facts(spec: VocabularySpec, summaries: Sequence[Result]) -> NumberFacts:
    return NumberFacts(
        moments={name: _to_store(total_moments(summaries, name)) for name in spec.standardized},
        counted={name: total_counted(summaries, name) for name in spec.with_quantiles},
    )


def total_counts(
    task: TaskContext, spec: VocabularySpec, summaries: Sequence[Result], column: str
) -> Iterator[pl.DataFrame]:
    """Return the key of each distinct number of a column, once and in order, with its count in all pieces."""
    table = counts_table(spec, column)
    counts = (arrays.to_frame(batch) for summary in summaries for batch in task.read(summary.table(table)))
    return sum_counts(task, counts, SUMMING_MEMORY_SHARE)
