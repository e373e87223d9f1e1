"""Finds the rows that some lines are in, for `explain` and the report. `numbering` says what a line's number is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.stages.dedup.numbering import NumberedPiece, Numbering
from dj_assets.store.tables import read_table
from dj_resources.storage import Folder


class LinePlace(NamedTuple):
    piece: NumberedPiece
    row_position: int
    row_key: str
    index_in_row: int


def locate_lines(folder: Folder, numbering: Numbering, numbers: Sequence[int]) -> list[LinePlace]:
    """Return the place of each line. This reads the rows' counts of lines, and none of their texts."""
    piece_indexes, positions = numbering.locate(np.array(numbers, np.int64))
    places: dict[int, LinePlace] = {}
    for piece_index in np.unique(piece_indexes):
        piece = numbering.pieces[piece_index]
        rows_before = 0
        lines_before = 0
        for batch in read_table(folder, piece.result.table()):
            row_starts = lines_before + arrays.offsets_from_lengths(arrays.to_numpy(batch["line_count"]))
            is_in_batch = (piece_indexes == piece_index) & (positions >= lines_before) & (positions < row_starts[-1])
            for found in np.flatnonzero(is_in_batch).tolist():
                row = int(np.searchsorted(row_starts, positions[found], "right")) - 1
                index_in_row = int(positions[found] - row_starts[row])
                places[found] = LinePlace(piece, rows_before + row, batch["_key"][row].as_py(), index_in_row)
            rows_before += batch.num_rows
            lines_before = int(row_starts[-1])
    return [places[index] for index in range(len(numbers))]
