"""Finds the piece that each of some rows is stored in, where `shards.mix` has put them in other pieces' shards."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from dj_assets.columnar.spill import SpillBuffer
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Table

WANTED = -1
"""This stands in place of a piece's position, beside a key that is looked for."""
SORT_MEMORY_SHARE = 0.5


def keys_by_piece(task: TaskContext, keys: Iterable[pl.Series], tables: Sequence[Table]) -> Iterator[pl.Series]:
    """Yield for each piece's table of rows those of the keys that are in it. The keys need not fit in memory."""

    def labelled_keys() -> Iterator[pl.DataFrame]:
        for some_keys in keys:
            yield some_keys.to_frame("_key").with_columns(piece=pl.lit(WANTED, pl.Int32))
        for position, table in enumerate(tables):
            for batch in task.read(table, "_key"):
                yield pl.DataFrame(batch).with_columns(piece=pl.lit(position, pl.Int32))

    with SpillBuffer(task.output.scratch()) as found:
        for chunk in task.sort(labelled_keys(), ["_key"], SORT_MEMORY_SHARE):
            wanted = chunk.filter(pl.col("piece") == WANTED)
            matches = chunk.filter(pl.col("piece") != WANTED).join(wanted, on="_key", how="semi")
            for (position,), piece_matches in matches.partition_by("piece", as_dict=True).items():
                found.put(position, piece_matches.select("_key"))
        for position in range(len(tables)):
            yield pl.concat([pl.Series("_key", dtype=pl.String), *(frame["_key"] for frame in found.take(position))])
