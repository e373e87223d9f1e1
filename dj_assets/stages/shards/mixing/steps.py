"""What the steps of both forms of mixing share.

Each is made from the *unmixed* step, which would write the shards without `shards.mix`. That step is not in the graph.
It only says what a piece's samples are made from.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.stages.shards.chat_packs.steps import PACK_LAYOUT, PackedShardsStep
from dj_assets.stages.shards.mixing.facts import LabelFacts
from dj_assets.stages.shards.step import ShardsStep
from dj_assets.store.records import Result
from dj_assets.tracing.step import ExplainingStep

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.engine.task import TaskContext
    from dj_assets.stages.shards.mixing.rows import RowLabeller
    from dj_assets.stages.shards.mixing.sizes import Sizer
    from dj_assets.stages.shards.mixing.writing import StreamWriter
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow


class LabellingStep(PieceStep):
    """The base of the first step, which stores labelled rows. Its facts include `LabelFacts`."""

    recipe_keys = ("shards", "splits")
    asset_kinds = ("polars",)
    passes_rows = False

    def __init__(self, unmixed: ShardsStep) -> None:
        super().__init__(unmixed.recipe_file, unmixed.name, *unmixed.deps)
        self.unmixed = unmixed
        self.spec = unmixed.spec
        """How the labelled rows become samples."""
        if isinstance(unmixed, PackedShardsStep):  # Each of those rows is a pack already.
            self.spec = replace(self.spec, config=self.spec.config.model_copy(update={"pack": None}))

    def fingerprint_settings(self) -> Any:
        settings = self.unmixed.spec.config.dump("rows_per_sample", "pack", "group_by")
        return [self.spec.is_table, self.spec.has_ids, settings]

    def _labelled_rows(self, task: TaskContext, piece: Piece, labeller: RowLabeller) -> Iterator[pa.RecordBatch]:
        from dj_assets.stages.shards.packing import read_for_packing

        if isinstance(self.unmixed, PackedShardsStep):
            packs = (batch for table in self.unmixed.packs(task.context, piece) for batch in task.read(table))
            return labeller.label_packs(piece, packs, PACK_LAYOUT)
        table = task.context.results.require(self.upstream, piece).table()
        needs_only_tokens = self.spec.config.pack and not self.spec.config.group_by
        batches = read_for_packing(task, table) if needs_only_tokens else task.read(table)
        return labeller.label_rows(piece, self.input_schema(piece), batches, splitter_for(self.recipe, piece))

    def sizer(self) -> Sizer:
        from dj_assets.stages.shards.mixing.sizes import sizer_for

        return sizer_for(self.spec, self.source_schema)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        omits_media = any(result.facts_as(LabelFacts)["omits_media"] for result in results)
        return [self.unmixed.omitted_media_warning()] if omits_media else []


class PlanStep(DatasetStep):
    """The base of the second step. Its facts have the rows' `layout`, and in `hosts` what each host writes."""

    stage = "shards_plan"
    recipe_keys = ("shards",)
    asset_kinds = ("numpy",)

    def __init__(self, labelling: LabellingStep) -> None:
        super().__init__(labelling.recipe_file, labelling.name, labelling)
        self.labelling = labelling

    def fingerprint_settings(self) -> Any:
        limits = self.labelling.spec.config.dump("mix", "max_bytes", "max_samples")
        return [self.labelling.fingerprint_settings(), limits]


class MixedShardsStep(ExplainingStep):
    """The base of the third step, which writes the shards."""

    stage = "shards"
    version = ShardsStep.version
    facts_type = ShardFacts
    recipe_keys = ("shards", "splits")
    asset_kinds = ("webdataset",)

    def __init__(self, unmixed: ShardsStep, plan: PlanStep) -> None:
        super().__init__(unmixed.recipe_file, unmixed.name, unmixed.upstream, plan)
        self._unmixed = unmixed
        self._plan = plan

    def fingerprint_settings(self) -> Any:
        return [self._unmixed.fingerprint_settings(), self._unmixed.spec.config.mix]

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        # The piece's own rows count because exports, which are made from those, go by this fingerprint.
        own_rows = self._unmixed.fingerprint_inputs(context, piece)
        plan = context.results.require(self._plan)
        return [own_rows, plan.facts["layout"], self._hosted_inputs(plan, piece)]

    @abstractmethod
    def _hosted_inputs(self, plan: Result, piece: Piece) -> Any:
        """Return all that decides the shards that a piece hosts, as JSON."""

    @abstractmethod
    def _write_hosted(self, task: TaskContext, plan: Result, piece: Piece, writer: StreamWriter) -> None:
        """Write the shards that a piece hosts, if any."""

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.mixing.writing import StreamWriter

        plan = task.context.results.require(self._plan)
        layout = plan.facts_as(ShardFacts)["layout"]
        has_chat_packs = isinstance(self._unmixed, PackedShardsStep)
        writer = StreamWriter(task, self._plan.labelling.spec, self.source_schema, layout, has_chat_packs)
        self._write_hosted(task, plan, piece, writer)
        writer.finish()
        # All the piece's rows go on, whichever hosts have them in their shards.
        task.result.rows = task.context.results.require(self.upstream, piece).rows

    def explain_row(self, row: TracedRow) -> Event:
        results = list(row.results.values())
        after_own = list(row.results).index(row.piece) + 1
        # The host of a bundle of neighbours is its first piece, so this order finds it soonest.
        return self._unmixed.explain_among(row, [*reversed(results[:after_own]), *results[after_own:]])

    def keys_in_sample(self, context: StepContext, key: str) -> list[str]:
        return self._unmixed.keys_in_sample(context, key)
