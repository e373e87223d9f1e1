"""The steps of deduplication.

The summary step hashes the documents of each piece (a part that the source is cut into) into signatures. The merge step
compares the signatures of all pieces, and lists each piece's duplicates. The last step sets those aside, in the table
`rejects`. The one document that is kept of each group of duplicates is their *survivor*.

`spread_steps.py` has the steps that take over most of the merge under `spread_merges`. `lines/step.py` has
the same three steps for the method `lines`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from dj_assets.engine.context import StepContext
from dj_assets.engine.errors import StaleInput
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.panels.step import PanelStep
from dj_assets.recipe import RecipeFile
from dj_assets.stages.dedup.config import DedupConfig, DocumentConfig, Exact, Image, KeepConfig, Semantic, Simhash
from dj_assets.stages.dedup.facts import UNREADABLE, PartialSignatureFacts, RankFacts, SignatureFacts
from dj_assets.stages.dedup.merge.cache import Cache, MergeCaches
from dj_assets.stages.dedup.merge.pieces import is_small, signed_pieces
from dj_assets.store.records import Result, Table
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.panels.panel import Panel, PanelContext
    from dj_assets.stages.dedup.merge.phases import MergeInputs
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow

EXAMPLE_CHARS = 100

Config = TypeVar("Config", bound=DedupConfig)


class SummaryStep(PieceStep, Generic[Config]):
    """The base of the steps that hash the rows of each piece."""

    stage = "dedup_summary"
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)
    passes_rows = False
    is_against: ClassVar[bool] = False
    """Whether the rows are another dataset's. There is one such step for each dataset that `against` names."""

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: Config) -> None:
        super().__init__(recipe_file, name, rows)
        self.config = config
        if self.is_against:
            self.stage = f"dedup_against_{rows.name}"

    def root_datasets(self) -> list[str]:
        return self.upstream.root_datasets() if self.is_against else super().root_datasets()

    def method(self) -> str:
        return self.config.name

    def fingerprint_settings(self) -> Any:
        # `against` and `keep` only say which of the matching rows survives, so they change no signature.
        settings = self.config.dump() | {"against": None}
        settings.pop("keep", None)
        return [self.config.name, settings]


class DedupSummaryStep(SummaryStep[DocumentConfig]):
    """Gives each document a signature."""

    facts_type: ClassVar[Any] = SignatureFacts

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.dedup.signatures import compute_signatures, count_rows_by_file

        schema = self.input_schema(piece)
        batches = self.batches(task, piece) if schema.is_table else self.text_batches(task, piece)
        if not isinstance(self.config, Exact):
            batches = with_room_for_texts(task, batches, piece, "dedup")
        rows_by_file = Counter[int]()
        for signatures in task.map(partial(compute_signatures, self.config, schema=schema), batches):
            task.write(signatures)
            count_rows_by_file(signatures, rows_by_file)
        task.result.facts = SignatureFacts(files=list(rows_by_file.items()))

    def describe_lack_of_images(self, results: Sequence[Result]) -> list[str]:
        """Return the warnings of a method that compares images, about those that are missing or cannot be read."""
        other = self.upstream.name
        unreadable = sum(result.table(UNREADABLE).rows for result in results)
        if unreadable and self.is_against:
            return [f'{self.name}: {unreadable:,} of the rows of "{other}" have an image that cannot be read.']
        compared = sum(result.facts_as(PartialSignatureFacts)["compared"] for result in results)
        if any(result.rows for result in results) and not compared and not unreadable:
            return [f'{self.name}: no row of "{other}" has an image to compare. See source.media.']
        return []


class DedupAgainstStep(DedupSummaryStep):
    """Signs the rows that another dataset kept, in the way that this one's are signed.

    To sign a row is to give it a signature.
    """

    is_against = True


class DedupRanksStep(PieceStep):
    """Reads the field that decides which document of a cluster is kept."""

    stage = "dedup_ranks"
    facts_type = RankFacts
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)
    passes_rows = False

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, keep: KeepConfig) -> None:
        super().__init__(recipe_file, name, rows)
        self.keep = keep

    def fingerprint_settings(self) -> Any:
        return self.keep.dump()

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.ranks import compute_ranks

        facts = RankFacts(with_value=0, unranked=0, example=None)
        rank = partial(compute_ranks, self.keep, schema=self.input_schema(piece))
        for ranks, with_value, unranked in task.map(rank, self.batches(task, piece)):
            task.write(ranks)
            facts["with_value"] += with_value
            facts["unranked"] += len(unranked)
            if facts["example"] is None and len(unranked):
                facts["example"] = unranked[0][:EXAMPLE_CHARS]
        task.result.facts = facts

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        facts = [result.facts_as(RankFacts) for result in results if result.facts_as(RankFacts)["unranked"]]
        if not facts:
            return []
        count = sum(each["unranked"] for each in facts)
        cause = f'"{self.keep.field}" is no number or ISO 8601 date in {count:,} of the rows'
        return [f'{self.name}: {cause}, which lose to any row with one. One has "{facts[0]["example"]}".']


class MergeStep(DatasetStep, Generic[Config]):
    """The base of the steps that compare the hashes of all pieces."""

    stage = "dedup_merge"
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def __init__(
        self,
        recipe_file: RecipeFile,
        name: str,
        summary: SummaryStep[Config],
        against: Sequence[SummaryStep[Config]],
        *other_deps: PieceStep,
    ) -> None:
        super().__init__(recipe_file, name, summary, *against, *other_deps)
        self.summary = summary
        self.config = summary.config
        self.summaries = [*against, summary]
        """The other datasets' rows come first, so that they are the ones that survive."""


class DedupMergeStep(MergeStep[DocumentConfig]):
    """Finds the duplicates across all partitions. The first by path and position survives, unless `keep` is set.

    Its result has a table for each piece with duplicates, under the piece's name.
    """

    def __init__(
        self, recipe_file: RecipeFile, name: str, summary: DedupSummaryStep, against: Sequence[DedupSummaryStep]
    ) -> None:
        keep = summary.config.keep
        self._ranks = DedupRanksStep(recipe_file, name, summary.upstream, keep) if keep else None
        self._rank_steps = [self._ranks] if self._ranks else []
        super().__init__(recipe_file, name, summary, against, *self._rank_steps)

    @property
    def _max_distance(self) -> int:
        """How many bits two signatures may differ in."""
        return self.config.distance if isinstance(self.config, Simhash | Image) else 0

    def fingerprint_settings(self) -> Any:
        return [[step.kind for step in (*self.summaries, *self._rank_steps)], self._max_distance]

    def fingerprint_inputs(self, context: StepContext) -> Any:
        digests = []
        for step in (*self.summaries, *self._rank_steps):
            results = context.results.require_all(step)
            digests.append([(piece.name, result.table().digest) for piece, result in results.items()])
        return digests

    @property
    def _caches(self) -> MergeCaches:
        return MergeCaches(*(Cache.of(self, phase) for phase in MergeCaches._fields))

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.dedup.merge.phases import merge_in_one_task

        merge_in_one_task(task, self._merge_inputs(task.context), self._caches)

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        """Return the records of the caches, unless the dataset has become too small to use them."""
        with suppress(StaleInput):
            results = [result for step in self.summaries for result in context.results.require_all(step).values()]
            if is_small([result.table() for result in results if result.rows]):
                return []
        return [cache.record for cache in self._caches]

    def _merge_inputs(self, context: StepContext) -> MergeInputs:
        from dj_assets.stages.dedup.merge.phases import MergeInputs
        from dj_assets.stages.dedup.numbering import Numbering

        if self._ranks:
            self._require_ranks(context, self._ranks)
        pieces = signed_pieces(context, self.summaries, self._ranks)
        numbering = Numbering(context, self.summaries)
        return MergeInputs(pieces, numbering, self._max_distance, has_against=len(self.summaries) > 1)

    def _require_ranks(self, context: StepContext, step: DedupRanksStep) -> None:
        results = context.results.require_all(step)
        has_rows = any(result.rows for result in results.values())
        if has_rows and not any(result.facts_as(RankFacts)["with_value"] for result in results.values()):
            message = f'no row has a number or a date in "{step.keep.field}". Name a field that has.'
            raise self.error(message, *self.place, self.config.name, "keep", step.keep.direction)


class DedupStep(PanelStep, ExplainingStep):
    """Sets aside each duplicate, with the key of its survivor."""

    stage = "dedup"
    facts_type = dict[str, int]
    recipe_keys = ("dedup",)
    asset_kinds = ("polars",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, merge: DedupMergeStep) -> None:
        super().__init__(recipe_file, name, rows, merge)
        self.merge = merge
        self.config = merge.config

    @property
    def reject_columns(self) -> tuple[str, ...]:
        return ("_duplicate_of", "_similarity") if isinstance(self.config, Semantic) else ("_duplicate_of",)

    def present_reject(self, reject: dict[str, Any]) -> dict[str, Any]:
        return {name: reject[name] for name in self.reject_columns} | super().present_reject(reject)

    @property
    def _reason(self) -> str:
        if isinstance(self.config, Semantic):
            return "semantic duplicate"
        return "duplicate" if isinstance(self.config, Exact) else "near duplicate"

    def fingerprint_settings(self) -> str:
        return self._reason

    def _duplicates(self, context: StepContext, piece: Piece) -> Table:
        return context.results.require(self.merge).table(piece.name)

    def _unreadable(self, context: StepContext, piece: Piece) -> Table:
        if not isinstance(self.config, Image | Semantic):
            return Table()
        return context.results.require(self.merge.summary, piece).table(UNREADABLE)

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # Only this piece's part of the merge counts, so that a new duplicate elsewhere does not redo the piece.
        inputs = [super().fingerprint_inputs(context, piece), self._duplicates(context, piece).digest]
        unreadable = self._unreadable(context, piece)
        return [*inputs, unreadable.digest, bool(self.config.against)] if unreadable.rows else inputs

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.dedup.duplicates import drop_duplicates

        rows = task.context.results.require(self.upstream, piece).table()
        duplicates = self._duplicates(task.context, piece)
        columns = list(self.reject_columns)
        if self.config.against:
            columns.insert(1, "_duplicate_in")
        drop_duplicates(task, rows, duplicates, self._unreadable(task.context, piece), self._reason, columns)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        count = sum(result.facts_as(dict[str, int]).get(UNREADABLE, 0) for result in results)
        if count == 0:
            return []
        command = self.recipe_file.show_command(self.name, self.stage, rejected=True)
        cause = f"{self.stage} set aside {count:,} of the rows for an image that cannot be read"
        return [f"{self.name}: {cause}. See: {command}"]

    def read_panel(self, context: PanelContext) -> Panel | None:
        from dj_assets.stages.dedup.report.panel import read_dedup_panel

        return read_dedup_panel(context, self.config, self.merge, self.merge.summaries)

    def explain_row(self, row: TracedRow) -> Event:
        from dj_assets.stages.dedup.explain import explain_dedup

        return explain_dedup(row, self.config)
