"""The three steps that take conversations with loss masks to shards of packs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import DatasetStep, PieceStep
from dj_assets.recipe import ShardsConfig
from dj_assets.stages.shards.chat_packs.facts import LEFTOVERS, PACKS, LeftoverFacts, PackFacts, tables_of
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.stages.shards.step import ShardsStep
from dj_assets.store.records import Result, Table

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.recipe import RecipeFile
    from dj_assets.tracing.event import Event
    from dj_assets.tracing.row import TracedRow

PACK_LAYOUT = ("packs of conversations",)


class PackStep(PieceStep):
    """Puts whole conversations into sequences of one length, and sets aside those that are longer."""

    stage = "shards_pack"
    facts_type = PackFacts
    recipe_keys = ("shards", "splits")
    asset_kinds = ("numpy",)

    def __init__(self, recipe_file: RecipeFile, name: str, rows: PieceStep, config: ShardsConfig) -> None:
        super().__init__(recipe_file, name, rows)
        # The seed shuffles the finished packs, so it is of no concern here.
        unshuffled = config.model_copy(update={"shuffle_seed": None})
        self.spec = ShardsSpec(recipe_file, name, unshuffled, is_table=False, has_ids=False)

    def fingerprint_settings(self) -> Any:
        return self.spec.config.dump("pack", "group_by")

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [super().fingerprint_inputs(context, piece), splitter_for(self.recipe, piece).identity()]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.chat_packs.packing import pack_piece

        rows = task.context.results.require(*self.input_of(piece)).table()
        pack_piece(task, self.spec, piece, self.input_schema(piece), rows, splitter_for(self.recipe, piece))

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        facts = [result.facts_as(PackFacts) for result in results]
        warnings = []
        if too_long := sum(result.rejected for result in results):
            total = too_long + sum(result.rows for result in results)
            longest = max(each["longest"] for each in facts)
            command = self.recipe_file.show_command(self.name, self.stage, rejected=True)
            warnings.append(
                f"{self.name}: set aside {too_long:,} of {total:,} conversations as too long for a pack of"
                f" {self.spec.config.pack:,} tokens. The longest has {longest:,}. Raise shards.pack, or see: {command}"
            )
        if any(each["omits_media"] for each in facts):
            cause = "shards.pack joins rows, so their media are left out."
            warnings.append(f"{self.name}: {cause} If that is meant, set source.media: []")
        return warnings


class PackLeftoversStep(DatasetStep):
    """Packs together the conversations that filled no pack in their own partitions."""

    stage = "shards_merge"
    facts_type = LeftoverFacts
    recipe_keys = ("shards",)
    asset_kinds = ("numpy",)

    def __init__(self, packs: PackStep) -> None:
        super().__init__(packs.recipe_file, packs.name, packs)
        self._length = packs.spec.config.pack

    def fingerprint_settings(self) -> Any:
        return self._length

    def fingerprint_inputs(self, context: StepContext) -> Any:
        return [[table.digest for table in self._leftovers(context)], self._host(context)]

    def _leftovers(self, context: StepContext) -> list[Table]:
        results = context.results.require_all(self.upstream).values()
        return [table for result in results for table in tables_of(result, LEFTOVERS)]

    def _host(self, context: StepContext) -> str | None:
        """Choose the piece with the fewest rows, since its shards are written again whenever any piece changes."""
        results = context.results.require_all(self.upstream)
        sizes = [(result.rows, piece.name) for piece, result in results.items() if result.rows]
        return min(sizes)[1] if sizes else None

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.shards.chat_packs.packing import pack_leftovers

        assert self._length is not None
        pack_leftovers(task, self._length, self._leftovers(task.context))
        task.result.facts = LeftoverFacts(host=self._host(task.context))


class PackedShardsStep(ShardsStep):
    """Writes each split's packs as WebDataset tars, named by their content."""

    def __init__(self, packs: PackStep, leftovers: PackLeftoversStep, config: ShardsConfig) -> None:
        super().__init__(packs.recipe_file, packs.name, packs, config)
        self.deps = (packs, leftovers)
        self.spec = ShardsSpec(packs.recipe_file, packs.name, config, is_table=False, has_ids=False)
        self._leftovers = leftovers

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [super().fingerprint_inputs(context, piece), [table.digest for table in self.packs(context, piece)]]

    def packs(self, context: StepContext, piece: Piece) -> list[Table]:
        """Return the tables with the piece's own packs, and with those of the leftovers if it is their host."""
        tables = tables_of(context.results.require(self.upstream, piece), PACKS)
        merged = context.results.require(self._leftovers)
        if merged.facts_as(LeftoverFacts)["host"] == piece.name:
            tables += tables_of(merged, PACKS)
        return tables

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.chat_packs.writing import write_packs

        write_packs(task, self.spec, self.packs(task.context, piece), splitter_for(self.recipe, piece))
        task.result.facts = {**task.result.facts, "layout": PACK_LAYOUT}
        # All the piece's rows go on, although its leftovers are in the shards of the host.
        task.result.rows = task.context.results.require(self.upstream, piece).rows

    def explain_row(self, row: TracedRow) -> Event:
        host = row.step_context.results.require(self._leftovers).facts_as(LeftoverFacts)["host"]
        hosts_results = [result for piece, result in row.results.items() if piece.name == host]
        return self.explain_among(row, [row.result, *hosts_results])

    def explain_among(self, row: TracedRow, results: Iterable[Result]) -> Event:
        from dj_assets.stages.shards.chat_packs.explain import explain_packing

        merged = row.step_context.results.require(self._leftovers)
        return explain_packing(row, self.spec.config.group_by, merged, results)

    def keys_in_sample(self, context: StepContext, key: str) -> list[str]:
        from dj_assets.stages.shards.chat_packs.explain import keys_in_pack

        results = [*context.results.require_all(self.upstream).values(), context.results.require(self._leftovers)]
        return keys_in_pack(context.output, results, key)
