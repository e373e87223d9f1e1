"""The steps that add up a vocabulary's counts under `spread_merges`, before the merge step puts it together.

The values are divided by their hashes into as many *ranges* as there are partitions. The first step sends each
partition's counts to their ranges, and the second adds up each range. For a table, a third step then writes one
*section* of the vocabulary's files: a run of consecutive lines, which may pass from one column to the next.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece
from dj_assets.engine.range_tables import range_digests, range_table
from dj_assets.engine.step import PieceStep
from dj_assets.stages.vocabulary.spec import VocabularySpec
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class VocabularyPartitionStep(PartitionStep):
    recipe_keys = ("vocabulary",)
    asset_kinds = ("numpy",)

    def __init__(self, spec: VocabularySpec, earlier: PieceStep) -> None:
        super().__init__(spec.recipe_file, spec.dataset, earlier)
        self.spec = spec

    def fingerprint_settings(self) -> Any:
        return [self.recipe.partitions, len(self.spec.columns), self.spec.modulus]

    def inputs(self, context: StepContext, piece: Piece) -> list[Result]:
        """Return the results of the step before it that a partition reads."""
        partitions = None if self.gathers_partitions else [piece.partition]
        return list(context.results.require_all(self.upstream, partitions).values())


class VocabularySplitStep(VocabularyPartitionStep):
    """Adds up the counts of one partition, and divides them between the ranges of the values' hashes."""

    stage = "vocabulary_split"

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return sorted(summary.table().digest for summary in self.inputs(context, piece) if summary.rows)

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.spreading import split_counts

        split_counts(task, self.spec, [summary.table() for summary in self.inputs(task.context, piece) if summary.rows])
        task.result.rows = sum(table.rows for table in task.result.tables.values())


class VocabularySumStep(VocabularyPartitionStep):
    """Adds up the counts of all partitions in one range of hashes, and keeps the values that may get an id."""

    stage = "vocabulary_sum"
    gathers_partitions = True

    @property
    def _max_values(self) -> int | None:
        """With `keep_ids`, a value's rank does not tell whether there is room for it."""
        return None if self.spec.config.keep_ids else self.spec.config.max_size

    def fingerprint_settings(self) -> Any:
        limits = [self.spec.config.min_count, self._max_values] if self.spec.rows.is_table else None
        return [super().fingerprint_settings(), limits]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return sorted(range_digests(self.inputs(context, piece), piece.partition))

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.spreading import rank_range, rank_words

        counts = [split.table(range_table(piece.partition)) for split in self.inputs(task.context, piece)]
        if self.spec.rows.is_table:
            rank_range(task, self.spec, counts, self._max_values)
        else:
            rank_words(task, counts)


class VocabularyRankStep(VocabularyPartitionStep):
    """Ranks the values of all ranges of hashes for one section of the vocabulary's files, and writes its lines."""

    stage = "vocabulary_rank"
    gathers_partitions = True

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [piece.partition, [summary_hash(result) for result in self.inputs(context, piece)]]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.spreading import write_section

        write_section(task, self.spec, self.inputs(task.context, piece), piece.partition)


def summary_hash(result: Result) -> str:
    return hash_json([result.facts, {name: table.digest for name, table in result.tables.items()}])
