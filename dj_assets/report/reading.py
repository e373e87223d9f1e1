"""The fresh part of the store, a batch at a time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array, to_frame
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import read_table

GOLDEN = 0x9E3779B97F4A7C15


def fresh(plan: Plan, step: PieceStep) -> dict[Piece, Result]:
    """A piece that is fresh here is so in every step above."""
    return {piece: result for piece, result in plan.results(step).items() if piece and result}


def frames(plan: Plan, table: Table, *columns: str) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each batch, after the position of its first row."""
    start = 0
    for batch in read_table(plan.store.output, table, *columns):
        yield start, to_frame(batch)
        start += len(batch)


def lots(start: int, count: int) -> Array:
    """For each of these row numbers, a fixed number between 0 and 1. The rows with the lowest make an even sample."""
    return np.arange(start + 1, start + 1 + count, dtype=np.uint64) * np.uint64(GOLDEN) / 2.0**64
