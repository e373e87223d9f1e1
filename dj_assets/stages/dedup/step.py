"""The steps of deduplication.

The summary step hashes the documents of each piece (a part that the source is cut into) into signatures. The merge step
compares the signatures of all pieces, and lists each piece's duplicates. The last step sets those aside, in the table
`rejects`. The one document that is kept of each group of duplicates is their *survivor*.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.panels.step import PanelStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.config import DedupConfig, Exact, Simhash
from dj_assets.stages.dedup.facts import SignatureFacts
from dj_assets.store.records import Table
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class DedupSummaryStep(PieceStep):
    """Gives each document a signature."""

    stage = "dedup_summary"
    facts_type = SignatureFacts
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)
    passes_rows = False

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: DedupConfig) -> None:
        super().__init__(recipe_file, name, rows)
        self.config = config

    def method(self) -> str:
        return self.config.name

    def fingerprint_settings(self) -> Any:
        # `against` only says which other datasets are compared, so it changes no signature.
        return [self.config.name, self.config.dump() | {"against": None}]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        import polars as pl

        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.dedup.signatures import compute_signatures

        batches = self.text_batches(task, piece)
        if not isinstance(self.config, Exact):
            batches = with_room_for_texts(task, batches, piece, "dedup")
        rows_by_file = Counter[int]()
        for signatures in task.map(partial(compute_signatures, self.config), batches):
            task.write(signatures)
            for run in pl.Series(signatures["_file"]).rle():
                rows_by_file[run["value"]] += run["len"]
        task.result.facts = SignatureFacts(files=list(rows_by_file.items()))


class DedupAgainstStep(DedupSummaryStep):
    """Signs the rows that another dataset kept, in the way that this one's are signed.

    To sign a row is to give it a signature. There is one such step for each dataset that the setting `against` names.
    """

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: DedupConfig) -> None:
        super().__init__(recipe_file, name, rows, config)
        self.stage = f"dedup_against_{rows.name}"

    def root_datasets(self) -> list[str]:
        return self.upstream.root_datasets()


class DedupMergeStep(DatasetStep):
    """Finds the duplicates across all partitions. The first by path and position survives.

    Its result has a table for each piece with duplicates, under the piece's name.
    """

    stage = "dedup_merge"
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def __init__(
        self, recipe_file: RecipeFile, name: str, summary: DedupSummaryStep, against: Sequence[DedupAgainstStep]
    ) -> None:
        super().__init__(recipe_file, name, summary, *against)
        self.summary = summary
        self.config = summary.config
        # The other datasets' rows come first, so that they are the ones that survive.
        self._summaries = [*against, summary]

    @property
    def _max_distance(self) -> int:
        """How many bits two signatures may differ in. Only SimHash's need not be equal."""
        return self.config.distance if isinstance(self.config, Simhash) else 0

    def fingerprint_settings(self) -> Any:
        return [[summary.kind for summary in self._summaries], self._max_distance]

    def fingerprint_inputs(self, context: StepContext) -> Any:
        digests = []
        for summary in self._summaries:
            results = context.results.require_all(summary)
            digests.append([(piece.name, result.table().digest) for piece, result in results.items()])
        return digests

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.duplicates import DatasetSignatures, write_duplicates

        datasets = [
            DatasetSignatures(summary.upstream.name, task.context.results.require_all(summary))
            for summary in self._summaries
        ]
        write_duplicates(task, datasets, self._max_distance)


class DedupStep(PanelStep, ExplainingStep):
    """Sets aside each duplicate, with the key of its survivor."""

    stage = "dedup"
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, merge: DedupMergeStep) -> None:
        super().__init__(recipe_file, name, rows, merge)
        self.merge = merge
        self.config = merge.config

    def present_reject(self, reject: dict[str, Any]) -> dict[str, Any]:
        return {"_duplicate_of": reject["_duplicate_of"]} | super().present_reject(reject)

    @property
    def _reason(self) -> str:
        return "duplicate" if isinstance(self.config, Exact) else "near duplicate"

    def fingerprint_settings(self) -> str:
        return self._reason

    def _duplicates(self, context: StepContext, piece: Piece) -> Table:
        return context.results.require(self.merge).table(piece.name)

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # Only this piece's part of the merge counts, so that a new duplicate elsewhere does not redo the piece.
        return [super().fingerprint_inputs(context, piece), self._duplicates(context, piece).digest]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.duplicates import drop_duplicates

        rows = task.context.results.require(self.upstream, piece).table()
        drop_duplicates(task, rows, self._duplicates(task.context, piece), self._reason)

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.dedup.report.panel import read_dedup_panel

        return read_dedup_panel(context, self.config, self.merge)

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.dedup.explain import explain_dedup

        return explain_dedup(row, self.config)
