"""Finds the file and the line that a few rows came from.

A *piece* is a part of a source, and has a *span* for each file or range of a file in it. The *origin* is the step at
which a dataset's rows start, and records each row's line within its span. *Rejects* are rows that a step set aside.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.origins import OriginStep, lines_before, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.store.records import Result

if TYPE_CHECKING:
    import pyarrow as pa

FindResult = Callable[[PieceStep, Piece], Result | None]


def locate_in_batch(context: StepContext, step: PieceStep, piece: Piece, batch: pa.RecordBatch, index: int) -> str:
    """Return `FILE:LINE` for one of the rows that a step is computing on."""
    row = {name: batch[name][index].as_py() for name in ("_key", "_file", "_document") if name in batch.schema.names}
    return locate_rows(context, context.results.find, step, piece, [row])[0]


def locate_rows(
    context: StepContext, find_result: FindResult, step: PieceStep, piece: Piece, rows: Sequence[Mapping[str, Any]]
) -> list[str]:
    """Return `FILE:LINE` for each of these rows or rejects of one piece.

    If it is not known how many lines of a large file come before the piece, the line counts from the piece's start.
    """
    origin = origin_of(step)
    file_labels = {span.file.id: span.file.label for span in piece.spans}
    earlier_lines = _count_earlier_lines(context, find_result, origin, piece)
    locations = []
    for row, line in zip(rows, _lines_in_piece(context, find_result, origin, piece, rows), strict=True):
        label = file_labels[row["_file"]]
        if earlier_lines is None:
            locations.append(f"{label}, line {line} from byte {piece.spans[0].start:,}")
        else:
            locations.append(f"{label}:{earlier_lines + line}")
    return locations


def _lines_in_piece(
    context: StepContext, find_result: FindResult, origin: OriginStep, piece: Piece, rows: Sequence[Mapping[str, Any]]
) -> list[int]:
    """Return the line of each row. A line that could not be read carries its own number, and has no key."""
    from dj_assets.engine.line_numbers import find_lines

    keys = {_document_key(row) for row in rows if "_line" not in row}
    origin_result = find_result(origin, piece)
    assert origin_result is not None
    lines = find_lines(context.output, origin_result, keys)
    return [row["_line"] if "_line" in row else lines[_document_key(row)] for row in rows]


def _document_key(row: Mapping[str, Any]) -> str:
    """Return the key of the source's document behind a row: the row's own key, unless a stage generated it."""
    key: str = row.get("_document") or row["_key"]
    return key


def _count_earlier_lines(context: StepContext, find_result: FindResult, origin: OriginStep, piece: Piece) -> int | None:
    """Return how many lines of its file come before a piece, or None if an earlier piece's result is not at hand.

    That piece may be stale, or be in a partition that this run does not cover.
    """
    earlier_piece_count = piece.spans[0].number  # The span's index within its file.
    if earlier_piece_count == 0:
        return 0
    pieces = context.sources.pieces(origin.name)
    indexes = context.memoize(("piece indexes", origin), lambda: {other: index for index, other in enumerate(pieces)})
    index = indexes[piece]
    results = {}
    for piece_of_file in pieces[index - earlier_piece_count : index + 1]:
        result = find_result(origin, piece_of_file)
        if result is None:
            return None
        results[piece_of_file] = result
    return lines_before(results)[piece]
