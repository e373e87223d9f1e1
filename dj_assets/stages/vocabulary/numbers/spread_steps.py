"""The steps that narrow down a table's quantiles under `spread_merges`, and leave the merge step few counts to sort.

Their results have the facts and the tables of `NumberSummaryStep`, for a partition in place of a piece.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.stages.vocabulary.numbers.facts import NumberFacts, counts_table
from dj_assets.stages.vocabulary.spread_steps import VocabularyPartitionStep, summary_hash

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class _NumberPartitionStep(VocabularyPartitionStep):
    facts_type = NumberFacts

    def fingerprint_settings(self) -> Any:
        spec = self.spec
        return [
            spec.standardized,
            [(name, counts_table(spec, name), spec.buckets[name]) for name in spec.with_quantiles],
        ]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [(result.rows, summary_hash(result)) for result in self.inputs(context, piece)]


class NumberSortStep(_NumberPartitionStep):
    """Adds up the counts of one partition's numbers in order, and notes how they are distributed."""

    stage = "vocabulary_numbers"

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.numbers.narrowing import sort_partition

        sort_partition(task, self.spec, self.inputs(task.context, piece))


class QuantileStep(_NumberPartitionStep):
    """Keeps the numbers of one partition that lie near a quantile of all partitions, and only counts the others."""

    stage = "vocabulary_quantiles"
    gathers_partitions = True

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [piece.partition, super().fingerprint_inputs(context, piece)]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.numbers.narrowing import narrow_partition

        narrow_partition(task, self.spec, self.inputs(task.context, piece), piece.partition)
