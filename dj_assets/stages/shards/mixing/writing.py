"""Writes labelled rows to shards, one stream after another."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards.chat_packs.writing import count_packs
from dj_assets.stages.shards.grouping import Group
from dj_assets.stages.shards.mixing.facts import Stream
from dj_assets.stages.shards.packing import pack_sequences
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.stages.shards.writing import PieceWriter, SplitBatch


class StreamWriter(PieceWriter):
    """Writes the shards of one host, and gathers their `ShardFacts`."""

    def __init__(
        self, task: TaskContext, spec: ShardsSpec, schema: RowSchema, layout: Sequence[str], has_chat_packs: bool
    ) -> None:
        super().__init__(task, spec, schema, Splitter([], {}, {}))
        self._facts["layout"] = layout
        self._has_chat_packs = has_chat_packs
        self._streams_written = 0
        self._first_index = 0
        self._continues_row = False

    def write_stream(
        self, stream: Stream, batches: Iterable[pa.RecordBatch], first_index: int = 0, continues_row: bool = False
    ) -> None:
        """Write rows of one stream, and close their shards.

        If another host has written the start of the stream, `first_index` says how many samples that has.
        `continues_row` says that it has also packed the start of the first row, and has counted that row.
        """
        self._splitter = Splitter([stream.split], {}, {})
        self._first_index = first_index
        self._continues_row = continues_row
        self.write(batches, None if stream.group is None else Group(stream.group, self._streams_written))
        self._streams_written += 1

    @property
    def samples(self) -> int:
        """How many samples it has written."""
        return sum(shard["samples"] for shard in self._facts["shards"])

    def _count(self, rows: pa.RecordBatch) -> dict[str, int]:
        counts = count_packs(rows) if self._has_chat_packs else super()._count(rows)
        if self._continues_row:
            counts["rows"] -= 1
            self._continues_row = False
        return counts

    def _pack(self, split_batches: Iterable[SplitBatch]) -> Iterable[SplitBatch]:
        length = self._spec.config.pack
        return pack_sequences(split_batches, length, self._first_index) if length else split_batches
