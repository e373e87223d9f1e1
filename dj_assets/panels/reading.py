"""Reads stored results for the report, a batch at a time, and samples their rows.

A step stores a result for each *piece*, one of the parts that a source is cut into. A result is *fresh* if it is for
the current files and settings.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray, to_frame
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder

GOLDEN_RATIO_STEP = 0x9E3779B97F4A7C15
"""2**64 divided by the golden ratio. Its multiples, modulo 2**64, spread evenly over that range."""


def fresh_results(plan: Plan, step: PieceStep) -> dict[Piece, Result]:
    """Return the step's result for each piece that has a fresh one, in the pieces' order."""
    return {piece: result for piece, result in plan.results(step).items() if piece and result}


def read_frames(folder: Folder, table: Table, *columns: str) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each batch of a table as a pair: the index of its first row in the table, and its rows."""
    start = 0
    for batch in read_table(folder, table, *columns):
        yield start, to_frame(batch)
        start += len(batch)


def sampling_scores(start: int, count: int) -> NumpyArray:
    """Return a number between 0 and 1 for each of `count` rows, the first of which is at position `start`.

    The rows with the lowest scores are spread evenly over the dataset, and are the same every time.
    """
    row_numbers = np.arange(start + 1, start + 1 + count, dtype=np.uint64)
    return row_numbers * np.uint64(GOLDEN_RATIO_STEP) / 2.0**64
