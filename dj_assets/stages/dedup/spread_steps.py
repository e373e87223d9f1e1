"""The steps that share the merge of exact, near and simhash between the partitions, under `spread_merges`.

`merge/__init__.py` describes the three phases. The last of them stays in the merge step.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.facts import IndexFacts
from dj_assets.stages.dedup.merge.cache import Cache
from dj_assets.stages.dedup.merge.pieces import SignedPiece, digest_of, signed_pieces
from dj_assets.stages.dedup.step import DedupMergeStep, DedupRanksStep, DedupSummaryStep
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class _CachingStep(PartitionStep):
    """The base of the steps that start from the result that they gave the same partition the last time."""

    recipe_keys = ("dedup",)

    def _cache(self, partition: Piece) -> Cache:
        return Cache.of(self, partition.partition, self.recipe.partitions)

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        assert unit is not None
        return [self._cache(unit).record]


class DedupSplitStep(_CachingStep):
    """Sorts the bands of each partition's signatures, so that any range of them can be read alone."""

    stage = "dedup_split"
    facts_type = IndexFacts

    def __init__(
        self, recipe_file: RecipeFile, name: str, summaries: Sequence[DedupSummaryStep], ranks: DedupRanksStep | None
    ) -> None:
        *against, summary = summaries
        super().__init__(recipe_file, name, summary, *against, *([ranks] if ranks else []))
        self._summaries = summaries
        self._ranks = ranks

    def _signed_pieces(self, context: StepContext, partition: Piece) -> list[SignedPiece]:
        return signed_pieces(context, self._summaries, self._ranks, [partition.partition])

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return digest_of(self._signed_pieces(context, piece))

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.merge.index_update import update_index

        update = partial(update_index, task, task.output, self._signed_pieces(task.context, piece))
        task.result = self._cache(piece).update(task.output, update)


class DedupMatchStep(_CachingStep):
    """Finds the documents that share a band. Each partition takes one range of the bands, from all documents."""

    stage = "dedup_match"
    gathers_partitions = True

    def __init__(self, recipe_file: RecipeFile, name: str, split: DedupSplitStep, max_distance: int) -> None:
        super().__init__(recipe_file, name, split)
        self._max_distance = max_distance

    def fingerprint_settings(self) -> Any:
        return self._max_distance

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        results = context.results.require_all(self.upstream).values()
        return [piece.partition, [result.facts_as(IndexFacts)["digest"] for result in results]]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.merge.index import Index
        from dj_assets.stages.dedup.merge.matches import BandRange, find_matches

        index = Index(task.output, task.context.results.require_all(self.upstream).values())
        bands = BandRange.numbered(piece.partition, self.recipe.partitions)
        match = partial(find_matches, task, task.output, index, bands, self._max_distance)
        # Only the cache needs the list of all pieces.
        task.result = Result(files=self._cache(piece).update(task.output, match).files)


class SpreadDedupMergeStep(DedupMergeStep):
    """Joins the matches of all partitions into clusters. The first by path and position survives, unless `keep` is set.

    Its fingerprint and its result are those of the step that does the whole merge.
    """

    def __init__(
        self, recipe_file: RecipeFile, name: str, summary: DedupSummaryStep, against: Sequence[DedupSummaryStep]
    ) -> None:
        super().__init__(recipe_file, name, summary, against)
        self._split = DedupSplitStep(recipe_file, name, [*against, summary], self._ranks)
        self._match = DedupMatchStep(recipe_file, name, self._split, self._max_distance)
        self.deps = (*self.deps, self._split, self._match)

    def fingerprint_inputs(self, context: StepContext) -> Any:
        inputs = super().fingerprint_inputs(context)
        context.results.require_all(self._match)
        return inputs

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.merge.index import Index
        from dj_assets.stages.dedup.merge.phases import join_matches

        inputs = self._merge_inputs(task.context)
        index = Index(task.output, task.context.results.require_all(self._split).values())
        matches = task.context.results.require_all(self._match).values()
        join_matches(task, inputs, index, matches, self._caches.tables, task.output)

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        return [self._caches.tables.record]
