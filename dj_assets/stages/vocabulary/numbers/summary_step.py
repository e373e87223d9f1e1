"""The step that summarizes the numbers of each piece, a part that the source is cut into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.stages.vocabulary.numbers.facts import NumberFacts
from dj_assets.stages.vocabulary.spec import VocabularySpec

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class NumberSummaryStep(PieceStep):
    """Sums the numbers that are standardized, and counts those that get quantiles, in the splits that are fitted on.

    Its result's `rows` is the number of rows in those splits.
    """

    stage = "vocabulary_statistics"
    facts_type = NumberFacts
    recipe_keys = ("vocabulary", "splits")
    asset_kinds = ("numpy",)
    passes_rows = False

    def __init__(self, spec: VocabularySpec, rows: PieceStep) -> None:
        super().__init__(spec.recipe_file, spec.dataset, rows)
        self.spec = spec

    def fingerprint_settings(self) -> Any:
        # The number of buckets is left out, since the same counts give any quantiles.
        spec = self.spec
        return [
            spec.rows.numeric,
            spec.standardized,
            spec.standardizes_log,
            spec.with_quantiles,
            sorted(spec.config.fit),
        ]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [super().fingerprint_inputs(context, piece), splitter_for(self.recipe, piece).identity()]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.vocabulary.numbers.summaries import summarize_numbers

        summarize_numbers(task, self.spec, self.batches(task, piece), splitter_for(self.recipe, piece))
