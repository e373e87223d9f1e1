"""Packs the conversations of one piece, and then the leftovers of all pieces.

Stored packs and leftovers have their split in the column `_split`. In `_group` they have their value of
`shards.group_by`, or "" if there is no such setting.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.rows.media import has_required_media
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.splits import Splitter
from dj_assets.stages.shards.chat_packs.facts import LEFTOVERS, PACKS, PackFacts
from dj_assets.stages.shards.chat_packs.packer import Packer
from dj_assets.stages.shards.grouping import by_group, in_groups
from dj_assets.stages.shards.ordering import sort_by_group
from dj_assets.stages.shards.spec import ShardsSpec
from dj_assets.stages.shards.writing import SplitBatch
from dj_assets.store.records import Table
from dj_assets.store.tables import SubsetWriter


def pack_piece(
    task: TaskContext, spec: ShardsSpec, piece: Piece, schema: RowSchema, rows: Table, splitter: Splitter
) -> None:
    """Set aside the rows that are longer than a pack, and write the packs and the leftovers of the others."""
    length = spec.config.pack
    assert length is not None
    facts = PackFacts(longest=0, omits_media=False)
    kept = SubsetWriter(task.output)

    def fitting_rows() -> Iterator[pa.RecordBatch]:
        for batch in task.read(rows):
            lengths = arrays.lengths(batch["tokens"])
            facts["longest"] = max(facts["longest"], int(lengths.max()))
            fits = lengths <= length
            kept.write(batch, fits)
            if not fits.all():
                task.set_aside(arrays.filter_rows(batch, ~fits), f"longer than a pack of {length:,} tokens")
            if arrays.has_content(batch, "_media"):
                if has_required_media(arrays.value_views(batch["_media"])):
                    spec.check_media()
                facts["omits_media"] = True
            if fits.any():
                yield arrays.filter_rows(batch, fits)

    groups: Iterable[tuple[str, Iterator[pa.RecordBatch]]] = [("", fitting_rows())]
    if spec.config.group_by:
        groups = ((group.name, batches) for group, batches in in_groups(task, spec, piece, schema, fitting_rows()))
    for group, batches in groups:
        split_batches = (split_batch for batch in batches for split_batch in splitter.split(batch))
        _pack_group(task, length, group, split_batches, keeps_back=True)
    task.result.tables["rows"] = kept.finish(rows)
    task.result.facts = facts


def pack_leftovers(task: TaskContext, length: int, tables: Iterable[Table]) -> None:
    """Write the packs for the leftovers of all pieces."""
    leftovers = (batch for table in tables for batch in task.read(table))
    for group, batches in by_group(sort_by_group(task, leftovers)):
        _pack_group(task, length, group, by_split(batches), keeps_back=False)


def _pack_group(task: TaskContext, length: int, group: str, batches: Iterable[SplitBatch], keeps_back: bool) -> None:
    """Each split has tables of its own, so that their rows do not depend on how the splits take turns in `batches`."""

    def write(rows: Iterable[pa.RecordBatch], kind: str, split: str) -> None:
        for batch in rows:
            labels = {"_group": _repeated(group, batch.num_rows), "_split": _repeated(split, batch.num_rows)}
            task.write(arrays.with_columns(batch, **labels), f"{kind}/{split}")

    packers: dict[str, Packer] = defaultdict(lambda: Packer(length))
    for split, batch in batches:
        write(packers[split].add(batch), PACKS, split)
    for split, packer in packers.items():
        write(packer.pack_waiting(keeps_back), PACKS, split)
        write(packer.leftovers(), LEFTOVERS, split)


def _repeated(value: str, count: int) -> pa.Array:
    return arrays.to_array(pl.repeat(value, count, dtype=pl.String, eager=True))


def by_split(batches: Iterable[pa.RecordBatch]) -> Iterator[SplitBatch]:
    for batch in batches:
        splits = pl.Series(batch["_split"])
        for split in splits.unique(maintain_order=True):
            yield split, arrays.filter_rows(batch, (splits == split).to_numpy()).drop_columns(["_split"])
