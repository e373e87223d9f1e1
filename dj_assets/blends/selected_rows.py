"""Reads the stored rows that the selected samples of one of the recipe's datasets were made from.

A dataset's source is cut into pieces. For each piece, the shards step stores a result that lists the shards it wrote,
and the rows are read again from that step's input.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from dj_assets.blends.selection import Selection
from dj_assets.columnar.arrays import to_frame
from dj_assets.energon.index_reader import SampleRange
from dj_assets.energon.shard_facts import Shard, ShardFacts
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowSchema
from dj_assets.store.records import Result


def read_selected_rows(
    task: TaskContext, shards_step: PieceStep, selection: Selection
) -> Iterator[tuple[pl.DataFrame, RowSchema]]:
    """Yield the rows in batches, none of them empty, each with its schema. Each sample must be exactly one row."""
    # The selection and the results give a shard's path from different folders, but its file name is unique.
    ranges_by_file: dict[str, list[SampleRange]] = defaultdict(list)
    for sample_range in selection.ranges:
        ranges_by_file[posixpath.basename(sample_range.shard)].append(sample_range)
    takes_all_rows = selection.is_entire_split and selection.group is None

    for piece, result in task.context.results.require_all(shards_step).items():
        piece_shards = result.facts_as(ShardFacts)["shards"]
        selected_shards = [shard for shard in piece_shards if posixpath.basename(shard["path"]) in ranges_by_file]
        if not selected_shards:
            continue
        keys = None if takes_all_rows else _selected_keys(task, result, selected_shards, ranges_by_file).implode()
        schema = shards_step.input_schema(piece)
        splitter = splitter_for(shards_step.recipe, piece)
        for batch in shards_step.batches(task, piece):
            for split, split_batch in splitter.split(batch):
                if split != selection.split:
                    continue
                rows = to_frame(split_batch)
                if keys is not None:
                    rows = rows.filter(pl.col("_key").is_in(keys))
                if rows.height:
                    yield rows, schema


def _selected_keys(
    task: TaskContext, result: Result, shards: list[Shard], ranges_by_file: Mapping[str, list[SampleRange]]
) -> pl.Series:
    """Return the keys of the selected samples in some of one piece's shards."""
    selected = []
    for shard in shards:
        batches = task.read(result.table(shard["index"]), "_key")
        keys = pl.concat([pl.Series(batch["_key"]) for batch in batches])
        selected += [keys[start:end] for _, start, end in ranges_by_file[posixpath.basename(shard["path"])]]
    return pl.concat(selected)
