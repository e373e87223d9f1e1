"""The steps that take the place of the merge of `dedup: lines` under `spread_merges`.

The hashes of the lines are divided into as many *ranges* as there are partitions. The first step sends each partition's
lines to their ranges, the second finds the repeats in each range, and the third collects each partition's removals.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from dj_assets.engine.context import StepContext
from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece
from dj_assets.engine.range_tables import range_digests
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.config import Lines
from dj_assets.stages.dedup.facts import LineMergeFacts
from dj_assets.stages.dedup.lines.merge_step import LineMergeStep, summary_digests
from dj_assets.stages.dedup.lines.tables import HELD_TABLE, MOST_REPEATED, STAND_INS_TABLE
from dj_assets.stages.dedup.step import SummaryStep
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class LineSplitFacts(TypedDict):
    layout: str
    """A hash of the partition's pieces and their rows, which decide what line is at each place."""


class _LineRangeStep(PartitionStep):
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def fingerprint_settings(self) -> Any:
        return ["lines", self.recipe.partitions]


class LineSplitStep(_LineRangeStep):
    """Divides the lines of one partition between the ranges of their hashes."""

    stage = "dedup_split"
    facts_type = LineSplitFacts

    def __init__(self, summary: SummaryStep[Lines], against: Sequence[SummaryStep[Lines]]) -> None:
        super().__init__(summary.recipe_file, summary.name, summary, *against)
        self.summaries = [*against, summary]

    def summaries_in(self, context: StepContext, partition: int) -> list[dict[Piece, Result]]:
        """Return the hashed pieces of each dataset that is compared. The dataset's own come last."""
        return [context.results.require_all(summary, [partition]) for summary in self.summaries]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [summary_digests(results) for results in self.summaries_in(context, piece.partition)]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.lines.spreading import split_lines

        datasets = self.summaries_in(task.context, piece.partition)
        split_lines(task, datasets)
        layout = [[(each.name, result.table().digest) for each, result in results.items()] for results in datasets]
        task.result.facts = LineSplitFacts(layout=hash_json(layout))
        task.result.rows = sum(result.rows for result in datasets[-1].values())


class LineMatchStep(_LineRangeStep):
    """Finds the repeated lines in one range of hashes. The first copy by path and position stays."""

    stage = "dedup_match"
    facts_type = LineMergeFacts
    gathers_partitions = True

    def __init__(self, split: LineSplitStep) -> None:
        super().__init__(split.recipe_file, split.name, split)
        self.split = split

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        splits = context.results.require_all(self.split).values()
        layouts = [(result.facts, result.table(STAND_INS_TABLE).digest) for result in splits]
        order = context.memoize(("order of pieces", self), lambda: self._order_of_pieces(context))
        return [layouts, order, range_digests(splits, piece.partition)]

    def _order_of_pieces(self, context: StepContext) -> str:
        """Return a hash of how the partitions' pieces are interleaved, which the order of a pool's members changes."""
        return hash_json([[each.partition for each in step.pieces(context.sources)] for step in self.split.summaries])

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.lines.spreading import match_lines

        splits = list(task.context.results.require_all(self.split).values())
        match_lines(task, self.split.summaries, splits, piece.partition)


class LineCollectStep(_LineRangeStep):
    """Collects, from all ranges of hashes, the lines that each piece of one partition loses."""

    stage = "dedup_collect"
    gathers_partitions = True

    def __init__(self, match: LineMatchStep) -> None:
        super().__init__(match.recipe_file, match.name, match)
        self.match = match
        self.split = match.split

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        matches = context.results.require_all(self.match).values()
        split = context.results.require(self.split, piece)
        return [split.facts, split.table(HELD_TABLE).digest, range_digests(matches, piece.partition)]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.lines.spreading import collect_removals

        results = task.context.results
        datasets = self.split.summaries_in(task.context, piece.partition)
        matches = list(results.require_all(self.match).values())
        collect_removals(task, datasets, results.require(self.split, piece), matches, piece.partition)


class SpreadLineMergeStep(LineMergeStep):
    """Adds up the counts of repeated lines in all ranges of hashes."""

    def __init__(
        self, recipe_file: RecipeFile, name: str, summary: SummaryStep[Lines], against: Sequence[SummaryStep[Lines]]
    ) -> None:
        self._collect = LineCollectStep(LineMatchStep(LineSplitStep(summary, against)))
        super().__init__(recipe_file, name, summary, against, self._collect)

    def fingerprint_settings(self) -> Any:
        return [super().fingerprint_settings(), "spread"]

    def fingerprint_inputs(self, context: StepContext) -> Any:
        # The removals are not in its result. They count so that Dagster sees a new version of what follows it.
        collected = context.results.require_all(self._collect).values()
        removals = [{name: table.digest for name, table in result.tables.items()} for result in collected]
        return [self._row_count(context), self._total_facts(context), removals]

    def compute(self, task: TaskContext) -> None:
        task.result.rows = self._row_count(task.context)
        task.result.facts = self._total_facts(task.context)

    def _row_count(self, context: StepContext) -> int:
        return sum(result.rows for result in context.results.require_all(self._collect.split).values())

    def _total_facts(self, context: StepContext) -> LineMergeFacts:
        ranges = [each.facts_as(LineMergeFacts) for each in context.results.require_all(self._collect.match).values()]
        lines = [line for facts in ranges for line in facts["most_repeated"]]
        lines.sort(key=lambda line: (-line[1], line[0]))
        repeated_lines = sum(facts["repeated_lines"] for facts in ranges)
        return LineMergeFacts(repeated_lines=repeated_lines, most_repeated=lines[:MOST_REPEATED])

    def result_for(self, context: StepContext, piece: Piece) -> Result:
        context.results.require(self)
        return context.results.require(self._collect, self._collect.pieces(context.sources)[piece.partition])
