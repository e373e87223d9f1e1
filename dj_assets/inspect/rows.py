"""A step's stored rows as `dj-assets show` prints them: as JSON, in the order of the files, with file and line.

A step stores its rows piece by piece, where a piece is a part of the source. The rows that it kept are in the table
`rows`, and those that it set aside are in `rejects`. Their lines were stored by the origin, the dataset's first step,
and count from the start of the piece's span, which is its file or byte range.
"""

from collections.abc import Iterator
from functools import cached_property

import polars as pl
import pyarrow as pa

from dj_assets.columnar.arrays import to_frame
from dj_assets.engine.file_order import in_file_order
from dj_assets.engine.line_numbers import lines_by_key
from dj_assets.engine.origins import lines_before, origin_of
from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.splits import splitter_for
from dj_assets.engine.step import PieceStep
from dj_assets.rows.serialize import as_json
from dj_assets.store.tables import read_table


def json_rows(plan: Plan, step: PieceStep, table: str) -> Iterator[str]:
    """Yield each row of a step's table `rows` or `rejects` as a JSON object. The step must be up to date.

    A row that was kept also gets its `_split`, and one that was set aside gets the `_stage` that did so.
    """
    earlier_lines = lines_before(plan.require_all(origin_of(step)))

    def read_piece(piece: Piece) -> Iterator[pl.DataFrame]:
        return _encode_piece(plan, step, piece, table, earlier_lines[piece])

    for frame in in_file_order(plan.sources, step.name, read_piece):
        yield from frame["json"]


def _encode_piece(plan: Plan, step: PieceStep, piece: Piece, table: str, earlier_lines: int) -> Iterator[pl.DataFrame]:
    """Yield frames with each row's `json`, and its file's id in `_file`, by which the pieces are merged."""
    locator = RowLocator(plan, step, piece, table, earlier_lines)
    for batch in read_table(plan.store.output, plan.require_result(step, piece).table(table)):
        objects = as_json(locator.locate(batch), hidden=["_draw"], has_pairs=has_pairs(step, piece, table))
        yield to_frame(batch.select(["_file"])).with_columns(json=objects)


def has_pairs(step: PieceStep, piece: Piece, table: str) -> bool:
    """Return whether the rows are generated questions and answers. What the generating step set aside is not."""
    return step.output_schema(piece).has_pairs and not (table == "rejects" and step.makes_new_rows)


class RowLocator:
    """Says where the rows of one piece came from, and where they went."""

    def __init__(self, plan: Plan, step: PieceStep, piece: Piece, table: str, earlier_lines: int) -> None:
        self._plan = plan
        self._step = step
        self._piece = piece
        self._table = table
        self._earlier_lines = earlier_lines
        # A file's name need not be valid UTF-8, which Polars requires.
        self._file_labels = {span.file.id: span.file.label.encode(errors="replace").decode() for span in piece.spans}
        self._splitter = splitter_for(plan.recipe, piece)

    @cached_property
    def _lines(self) -> pl.DataFrame:
        return lines_by_key(self._plan.store.output, self._plan.require_result(origin_of(self._step), self._piece))

    def locate(self, batch: pa.RecordBatch, with_lines: bool = True) -> pl.DataFrame:
        """Return the rows with their file's name in `_file`, their `_line`, and their `_split` or `_stage`."""
        rows = to_frame(batch)
        if with_lines:
            rows = _with_line_in_span(rows, self._lines).with_columns(pl.col("_line") + self._earlier_lines)
        if self._table == "rejects":
            rows = rows.with_columns(_stage=pl.lit(self._step.stage))
        else:
            rows = rows.with_columns(_split=pl.Series(self._splitter.names).gather(self._splitter.assign(batch)))
        return rows.with_columns(pl.col("_file").replace_strict(self._file_labels))


def _with_line_in_span(rows: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Add `_line`, given each document's. A generated row gets the line of the document that it was made from."""
    if "_line" in rows.columns:  # Lines that could not be read are stored with their numbers.
        return rows
    document_key = "_document" if "_document" in rows.columns else "_key"
    return rows.join(lines, how="left", left_on=document_key, right_on="_key", maintain_order="left")
