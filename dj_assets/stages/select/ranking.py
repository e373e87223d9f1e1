"""Finds the rows that a selection leaves out, by sorting the summaries of all pieces in bounded memory.

A share of a group is known only once the group is counted, and there may be more groups than fit in memory. So the
counts are sorted along with the rows, as *count entries* that come first in their group.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.stages.select.config import SelectConfig
from dj_assets.stages.select.summaries import RANK_COLUMNS, with_ranks
from dj_assets.store.records import Result, Table

# The kinds of entry, in the order that they have within a group.
COUNT = 0
RANKED = 1
UNRANKED = 2

ENTRY_SCHEMA = pl.Schema(
    {
        "group": pl.String(),
        "kind": pl.UInt8(),
        "rank": pl.Float64(),
        "remainder": pl.Float64(),
        "_key": pl.String(),
        "piece": pl.UInt32(),
        "position": pl.UInt64(),  # In a count entry, this is the count.
    }
)


def write_unselected(task: TaskContext, config: SelectConfig, summaries: Mapping[Piece, Result]) -> None:
    """Write a table with the `position` of each row that a piece loses, under the piece's name."""
    pieces = list(summaries)
    entries = _entries(task, config, [result.table() for result in summaries.values()])
    ranked = task.sort(entries, ["group", "kind", *RANK_COLUMNS], share=0.6)
    unselected_count = 0
    for chunk in task.sort(_unselected(config, ranked), ["piece", "position"], share=0.25):
        unselected_count += chunk.height
        for (piece_index,), rows in chunk.group_by("piece", maintain_order=True):
            task.write_in_turn(arrays.to_batch(rows.select("position")), pieces[piece_index].name)
    task.result.rows = sum(result.rows for result in summaries.values()) - unselected_count


def _entries(task: TaskContext, config: SelectConfig, summaries: Sequence[Table]) -> Iterator[pl.DataFrame]:
    rank = pl.col("rank")
    for piece_index, table in enumerate(summaries):
        start = 0
        for batch in task.read(table):
            summary = with_ranks(config, arrays.to_frame(batch))
            rows = summary.with_columns(
                rank.fill_null(0),
                kind=pl.when(rank.is_null()).then(UNRANKED).otherwise(RANKED),
                piece=piece_index,
                position=pl.int_range(start, start + summary.height),
            )
            counts = (
                summary.group_by("group")
                .len("position")
                .with_columns(kind=COUNT, rank=0, remainder=0, _key=pl.lit(""), piece=0)
            )
            yield pl.concat(frame.select(ENTRY_SCHEMA.names()).cast(ENTRY_SCHEMA) for frame in (counts, rows))
            start += summary.height


def _unselected(config: SelectConfig, sorted_chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the `piece` and the `position` of each row that comes after its group's quota, or has no rank."""
    last_group = None
    last_size = 0
    last_place = 0
    for chunk in sorted_chunks:
        groups = chunk["group"]
        starts_group = groups.ne_missing(groups.shift(fill_value=last_group)).to_numpy()
        kinds = chunk["kind"].to_numpy()
        counts = np.where(kinds == COUNT, chunk["position"].to_numpy().astype(np.int64), 0)
        sizes = _sums_within_groups(counts, starts_group, last_size)
        places = _sums_within_groups(kinds != COUNT, starts_group, last_place)

        distinct_sizes, size_indexes = np.unique(sizes, return_inverse=True)
        quotas = np.array([config.quota(size) for size in distinct_sizes.tolist()])[size_indexes]
        yield chunk.select("piece", "position").filter((kinds == UNRANKED) | (places > quotas))
        last_group = groups[-1]
        last_size = int(sizes[-1])
        last_place = int(places[-1])


def _sums_within_groups(values: NumpyArray, starts_group: NumpyArray, carried: int) -> NumpyArray:
    """Return running sums that start again with each group. Before the first start, they go on from `carried`."""
    sums = values.cumsum() + carried
    sums_before_group = np.maximum.accumulate(np.where(starts_group, sums - values, 0))
    within_groups: NumpyArray = sums - sums_before_group
    return within_groups
