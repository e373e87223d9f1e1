"""Runs the search, and writes each piece's duplicates as the other methods do, with their `_similarity` too."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.duplicate_tables import write_tables
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.stages.dedup.semantic.rows import EmbeddedRows
from dj_assets.stages.dedup.semantic.search import KEPT, ROWS_PER_CALL, find_survivors
from dj_assets.stages.dedup.semantic.vectors import cosines

SIMILARITY_DIGITS = 4


def merge_embeddings(
    task: TaskContext, numbering: Numbering, ranks: PieceStep | None, threshold: float, has_against: bool
) -> None:
    if numbering.item_count == 0:
        return
    rows = EmbeddedRows(task, numbering, ranks)
    survivors = find_survivors(task, rows, threshold)
    batches = _duplicates_by_piece(numbering, rows, survivors, has_against)
    task.result.tables = write_tables(task, batches, len(numbering.pieces))
    task.result.rows = numbering.own_row_count - sum(table.rows for table in task.result.tables.values())


def _duplicates_by_piece(
    numbering: Numbering, rows: EmbeddedRows, survivors: NumpyArray, has_against: bool
) -> Iterator[tuple[str, pa.RecordBatch]]:
    datasets = pl.Series([piece.against_dataset for piece in numbering.pieces], dtype=pl.String)
    for piece, first_slot in zip(numbering.pieces, rows.piece_starts.tolist(), strict=False):
        turns_of_piece = rows.turn_of_slot[first_slot : first_slot + piece.item_count]
        duplicates = np.flatnonzero(survivors[turns_of_piece] != KEPT)
        for start in range(0, len(duplicates), ROWS_PER_CALL):
            positions = duplicates[start : start + ROWS_PER_CALL]
            turns = turns_of_piece[positions]
            kept = survivors[turns]
            frame = pl.DataFrame({"position": positions, "_duplicate_of": rows.keys(kept)})
            if has_against:
                pieces = np.searchsorted(rows.piece_starts, rows.slot_of_turn[kept], "right") - 1
                frame = frame.with_columns(_duplicate_in=datasets.gather(pieces))
            similarities = cosines(rows.vectors(turns), rows.vectors(kept)).round(SIMILARITY_DIGITS)
            yield piece.piece.name, arrays.to_batch(frame.with_columns(_similarity=similarities))
