"""Writes stored packs to shards."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowKind, RowSchema
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards.chat_packs.packing import by_split
from dj_assets.stages.shards.grouping import Group, by_group
from dj_assets.stages.shards.ordering import shuffle, sort_by_group
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.stages.shards.writing import CountsBySplit, PieceWriter, SplitBatch
from dj_assets.store.records import Table

PACK_SCHEMA = RowSchema(RowKind.ARRAYS, frozenset({"tokens", "loss_mask", "boundaries"}))


def write_packs(task: TaskContext, spec: ShardsSpec, tables: Iterable[Table], splitter: Splitter) -> None:
    """Write the shards for these packs, and give the task's result their `ShardFacts`."""
    packs: Iterable[pa.RecordBatch] = (batch for table in tables for batch in task.read(table))
    if spec.config.shuffle_seed is not None:
        packs = shuffle(task, packs, spec.config.shuffle_seed, within=["_group"])
    elif spec.config.group_by:
        packs = sort_by_group(task, packs)
    writer = _PackWriter(task, spec, PACK_SCHEMA, splitter)
    for number, (name, batches) in enumerate(by_group(packs)):
        writer.write(batches, Group(name, number) if spec.config.group_by else None)
    writer.finish()


def count_packs(packs: pa.RecordBatch) -> dict[str, int]:
    """Return the numbers of conversations, which count as `rows`, and of their tokens and the padding."""
    offsets, boundaries = arrays.offsets_and_values(packs["boundaries"])
    tokens = int(boundaries[offsets[1:] - 1].sum(dtype=np.int64))
    padding = packs.num_rows * packs["tokens"].type.list_size - tokens
    return {"rows": len(boundaries) - packs.num_rows, "tokens": tokens, "padding": padding}


class _PackWriter(PieceWriter):
    def _split_and_count(
        self, batches: Iterable[pa.RecordBatch], counts_by_split: CountsBySplit
    ) -> Iterator[SplitBatch]:
        for split, packs in by_split(batches):
            counts_by_split[split].update(count_packs(packs))
            yield split, packs

    def _pack(self, split_batches: Iterable[SplitBatch]) -> Iterable[SplitBatch]:
        return split_batches
