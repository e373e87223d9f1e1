"""The three steps of `shards.mix: neighbours`."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.stages.shards.mixing.facts import Stream, StreamSize, common_layout, streams_in
from dj_assets.stages.shards.mixing.neighbours.facts import Bundle, BundlePlanFacts, SplitFacts
from dj_assets.stages.shards.mixing.steps import LabellingStep, MixedShardsStep, PlanStep
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext
    from dj_assets.stages.shards.mixing.writing import StreamWriter


class SplitStep(LabellingStep):
    """Shares each piece's rows out between the splits and groups, and notes how much of a shard each part fills."""

    stage = "shards_split"
    facts_type = SplitFacts

    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        return self.unmixed.fingerprint_inputs(context, piece)

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.stages.shards.mixing.neighbours.splitting import write_streams
        from dj_assets.stages.shards.mixing.rows import RowLabeller

        labeller = RowLabeller(task, self.unmixed.spec)
        sizes = write_streams(task, self.spec, self.sizer(), self._labelled_rows(task, piece, labeller))
        task.result.facts = SplitFacts(**labeller.facts, sizes=sizes)
        task.result.rows = task.context.results.require(self.upstream, piece).rows


class _StreamPart(NamedTuple):
    """The rows that one piece has of a stream."""

    position: int
    piece_name: str
    digest: str
    size: StreamSize


class BundlePlanStep(PlanStep):
    """Decides which neighbouring pieces share their shards."""

    facts_type = BundlePlanFacts

    def fingerprint_inputs(self, context: StepContext) -> Any:
        results = context.results.require_all(self.labelling)
        return [
            [piece.name, {name: table.digest for name, table in result.tables.items()}]
            for piece, result in results.items()
        ]

    def compute(self, task: TaskContext) -> None:
        from dj_assets.stages.shards.mixing.neighbours.bundles import cut_bundles

        results = task.context.results.require_all(self.labelling)
        all_facts = [result.facts_as(SplitFacts) for result in results.values()]
        streams = streams_in(all_facts)
        parts_by_stream: dict[str, list[_StreamPart]] = defaultdict(list)
        for position, (piece, result) in enumerate(results.items()):
            for stream_id, size in result.facts_as(SplitFacts)["sizes"].items():
                parts_by_stream[stream_id].append(
                    _StreamPart(position, piece.name, result.table(stream_id).digest, size)
                )

        hosts: dict[str, list[Bundle]] = defaultdict(list)
        for stream_id, parts in sorted(parts_by_stream.items()):
            for cut in cut_bundles([part.piece_name for part in parts], [self._load(part.size) for part in parts]):
                members = parts[cut.start : cut.stop]
                bundle = Bundle(
                    stream=streams[stream_id],
                    first_piece=members[0].position,
                    last_piece=members[-1].position,
                    digest=hash_json([part.digest for part in members]),
                )
                hosts[members[0].piece_name].append(bundle)
        task.result.facts = BundlePlanFacts(layout=common_layout(all_facts), hosts=hosts)

    def _load(self, size: StreamSize) -> float:
        """Return how many shards rows of this size fill."""
        config = self.labelling.spec.config
        load_by_samples = size["samples"] / config.max_samples if config.max_samples else 0
        return max(size["bytes"] / config.max_bytes, load_by_samples)


class BundledShardsStep(MixedShardsStep):
    """Writes the rows of neighbouring pieces together as WebDataset tars, named by their content."""

    def _hosted_inputs(self, plan: Result, piece: Piece) -> Any:
        return [[bundle["stream"], bundle["digest"]] for bundle in _bundles_of(plan, piece)]

    def _write_hosted(self, task: TaskContext, plan: Result, piece: Piece, writer: StreamWriter) -> None:
        from dj_assets.engine.long_texts import with_room_for_texts
        from dj_assets.stages.shards.mixing.rows import with_same_columns
        from dj_assets.stages.shards.ordering import shuffle

        seed = self._unmixed.spec.config.shuffle_seed
        for bundle in _bundles_of(plan, piece):
            stream = Stream(*bundle["stream"])
            members = self.pieces(task.context.sources)[bundle["first_piece"] : bundle["last_piece"] + 1]
            results = [task.context.results.require(self._plan.labelling, member) for member in members]
            rows = with_same_columns(batch for result in results for batch in task.read(result.table(str(stream.id))))
            if seed is not None:
                rows = shuffle(task, with_room_for_texts(task, rows, piece, "shards.shuffle_seed"), seed)
            writer.write_stream(stream, rows)


def _bundles_of(plan: Result, piece: Piece) -> list[Bundle]:
    return plan.facts_as(BundlePlanFacts)["hosts"].get(piece.name, [])
