"""A dataset's rows in the order of its files."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan


def in_file_order(plan: Plan, dataset: str, read: Callable[[Piece], Iterable[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """`read` gives a piece's rows, with their `_file`. Each frame that comes out is of one file."""
    ranks = {file.id: rank for rank, file in enumerate(plan.files(dataset))}

    def runs(piece: Piece) -> Iterator[pl.DataFrame]:
        for frame in read(piece):
            yield from frame.partition_by("_file") if len(piece.spans) > 1 else [frame]

    # Packs of different partitions interleave. Within each of these lanes, the pieces follow one another.
    lanes: dict[int | str | None, list[Iterator[pl.DataFrame]]] = defaultdict(list)
    for piece in plan.pieces(dataset):
        lanes[piece.unpooled.lane if len(piece.spans) > 1 else None].append(runs(piece))
    return iter(heapq.merge(*map(chain.from_iterable, lanes.values()), key=lambda run: ranks[run["_file"][0]]))
