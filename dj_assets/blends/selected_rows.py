"""Reads the stored rows that the selected samples of one of the recipe's datasets were made from.

A dataset's source is cut into pieces. For each piece, the shards step stores a result that lists the shards it wrote,
and the rows are read again from that step's input.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from dj_assets.blends.mixed_rows import keys_by_piece
from dj_assets.blends.selection import Selection
from dj_assets.columnar.arrays import to_frame
from dj_assets.energon.index_reader import SampleRange
from dj_assets.energon.shard_facts import Shard, ShardFacts
from dj_assets.engine.pieces import Piece
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.rows.schema import RowSchema
from dj_assets.store.records import Result


def read_selected_rows(
    task: TaskContext, shards_step: PieceStep, selection: Selection
) -> Iterator[tuple[pl.DataFrame, RowSchema]]:
    """Yield the rows in batches, none of them empty, each with its schema. Each sample must be exactly one row."""
    for piece, keys in _selected_pieces(task, shards_step, selection):
        wanted = None if keys is None else keys.implode()
        schema = shards_step.input_schema(piece)
        splitter = splitter_for(shards_step.recipe, piece)
        for batch in shards_step.batches(task, piece):
            for split, split_batch in splitter.split(batch):
                if split != selection.split:
                    continue
                rows = to_frame(split_batch)
                if wanted is not None:
                    rows = rows.filter(pl.col("_key").is_in(wanted))
                if rows.height:
                    yield rows, schema


def _selected_pieces(
    task: TaskContext, shards_step: PieceStep, selection: Selection
) -> Iterator[tuple[Piece, pl.Series | None]]:
    """Yield each piece that may have selected rows, with their keys, or with None if the whole split is selected."""
    # The selection and the results give a shard's path from different folders, but its file name is unique.
    ranges_by_file: dict[str, list[SampleRange]] = defaultdict(list)
    for sample_range in selection.ranges:
        ranges_by_file[posixpath.basename(sample_range.shard)].append(sample_range)
    takes_all_rows = selection.is_entire_split and selection.group is None
    results = task.context.results.require_all(shards_step)

    if not shards_step.recipe.shards(shards_step.name).mix:
        for piece, result in results.items():
            if _selected_shards(result, ranges_by_file):
                yield piece, None if takes_all_rows else pl.concat(_selected_keys(task, result, ranges_by_file))
    elif takes_all_rows:
        yield from dict.fromkeys(results).items()
    else:
        all_keys = (keys for result in results.values() for keys in _selected_keys(task, result, ranges_by_file))
        tables = [task.context.results.require(*shards_step.input_of(piece)).table() for piece in results]
        for piece, keys in zip(results, keys_by_piece(task, all_keys, tables), strict=True):
            if len(keys):
                yield piece, keys


def _selected_shards(result: Result, ranges_by_file: Mapping[str, list[SampleRange]]) -> list[Shard]:
    shards = result.facts_as(ShardFacts)["shards"]
    return [shard for shard in shards if posixpath.basename(shard["path"]) in ranges_by_file]


def _selected_keys(
    task: TaskContext, result: Result, ranges_by_file: Mapping[str, list[SampleRange]]
) -> Iterator[pl.Series]:
    """Yield the keys of the selected samples in the shards of one result."""
    for shard in _selected_shards(result, ranges_by_file):
        batches = task.read(result.table(shard["index"]), "_key")
        keys = pl.concat([pl.Series(batch["_key"]) for batch in batches])
        for _, start, end in ranges_by_file[posixpath.basename(shard["path"])]:
            yield keys[start:end]
