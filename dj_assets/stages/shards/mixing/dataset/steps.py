"""The three steps of `shards.mix: dataset`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.partition_step import PartitionStep
from dj_assets.engine.pieces import Piece
from dj_assets.stages.shards.mixing.dataset.facts import MEASURES, Cut, RunFacts, Share, SharePlanFacts
from dj_assets.stages.shards.mixing.facts import Stream, common_layout, streams_in
from dj_assets.stages.shards.mixing.steps import LabellingStep, MixedShardsStep, PlanStep
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.stages.shards.mixing.writing import StreamWriter

DEFAULT_SEED = 0


class ShuffleStep(LabellingStep, PartitionStep):
    """Orders each partition's rows by a seeded hash of their keys, and notes their sizes."""

    stage = "shards_shuffle"
    facts_type = RunFacts

    @property
    def _seed(self) -> int:
        seed = self.spec.config.shuffle_seed
        return DEFAULT_SEED if seed is None else seed

    def fingerprint_settings(self) -> Any:
        return [super().fingerprint_settings(), self._seed]

    def _inputs(self, context: StepContext, partition: Piece) -> dict[Piece, Result]:
        results = context.results.require_all(self.upstream, [partition.partition])
        return {piece: result for piece, result in results.items() if result.rows}

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return [self.unmixed.fingerprint_inputs(context, member) for member in self._inputs(context, piece)]

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.mixing.dataset.runs import write_run
        from dj_assets.stages.shards.mixing.rows import RowLabeller, with_same_columns

        inputs = self._inputs(task.context, piece)
        labeller = RowLabeller(task, self.unmixed.spec)
        rows = (batch for member in inputs for batch in self._labelled_rows(task, member, labeller))
        tables = write_run(task, self.sizer(), with_same_columns(rows), self._seed)
        task.result.facts = RunFacts(**labeller.facts, tables=tables)
        task.result.rows = sum(result.rows for result in inputs.values())


class SharePlanStep(PlanStep):
    """Finds where each shard of the shuffled dataset ends, and shares the shards out between the partitions."""

    facts_type = SharePlanFacts

    def fingerprint_inputs(self, context: StepContext) -> Any:
        return [self._digest(context), self._hosts(context)]

    def _digest(self, context: StepContext) -> str:
        runs = context.results.require_all(self.labelling).values()
        return hash_json([{name: table.digest for name, table in run.tables.items()} for run in runs])

    def _hosts(self, context: StepContext) -> list[str]:
        """Choose the first piece with rows in each partition. Shards are published in the order of their hosts."""
        host_by_partition: dict[int, str] = {}
        for piece, result in context.results.require_all(self.labelling.upstream).items():
            if result.rows and piece.partition not in host_by_partition:
                host_by_partition[piece.partition] = piece.name
        return list(host_by_partition.values())

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.shards.mixing.dataset.shares import plan_shares

        runs = task.context.results.require_all(self.labelling).values()
        all_facts = [run.facts_as(RunFacts) for run in runs]
        layout = common_layout(all_facts)
        measures = [run.table(MEASURES) for run in runs]
        config = self.labelling.spec.config
        shares = plan_shares(task, config, self.labelling.sizer(), measures, self._hosts(task.context))
        digest = self._digest(task.context)
        task.result.facts = SharePlanFacts(layout=layout, streams=streams_in(all_facts), digest=digest, hosts=shares)


class ShuffledShardsStep(MixedShardsStep):
    """Writes the shuffled dataset as full WebDataset tars, named by their content. Each partition writes a share."""

    def _hosted_inputs(self, plan: Result, piece: Piece) -> Any:
        facts = plan.facts_as(SharePlanFacts)
        share = facts["hosts"].get(piece.name)
        return [facts["digest"], share] if share else None

    def _write_hosted(self, task: TaskContext, plan: Result, piece: Piece, writer: StreamWriter) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.shards.grouping import by_group
        from dj_assets.stages.shards.mixing.dataset.runs import read_share, sort_by_place
        from dj_assets.stages.shards.mixing.rows import with_same_columns

        facts = plan.facts_as(SharePlanFacts)
        share = facts["hosts"].get(piece.name)
        if share is None:
            return
        start = Cut(*share["start"])
        end = Cut(*share["end"]) if share["end"] else None
        runs = list(task.context.results.require_all(self._plan.labelling).values())
        rows = with_room_for_texts(task, with_same_columns(read_share(task, runs, start, end)), piece, "shards.mix")
        for stream_id, batches in by_group(sort_by_place(task, rows), "_stream"):
            cut = start if stream_id == start.stream else Cut()
            stream = Stream(*facts["streams"][str(stream_id)])
            writer.write_stream(stream, batches, cut.sample_index, continues_row=cut.skipped_tokens > 0)
        self._check_samples(writer.samples, share)

    def _check_samples(self, written: int, share: Share) -> None:
        """The plan tells rows apart by the hashes of their keys, so it fails if two at a cut have the same one."""
        if written != share["samples"]:
            cause = f"{written:,} samples were written where {share['samples']:,} were planned, as two keys hash alike."
            raise self.error(f"{cause} Set another shuffle_seed.", "shards", "mix")
