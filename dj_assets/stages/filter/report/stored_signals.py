"""Reads back the signals that a dataset's filters stored: the measurements that they took of every row.

Each filter has a table of signals for each *piece*, a part that the source is cut into.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray, to_frame
from dj_assets.engine.pieces import Piece
from dj_assets.panels.bins import MAX_NAME_CHARS
from dj_assets.panels.histogram import SAMPLE_ROWS
from dj_assets.panels.panel import PanelContext
from dj_assets.panels.reading import sampling_scores
from dj_assets.stages.filter.passes import MeasuringPass
from dj_assets.store.records import Table
from dj_assets.store.tables import RowCursor, read_table

BATCH_ROWS = 1 << 16
BATCH_BYTES = 16 << 20
MAX_SAMPLE_PARTS = 64
"""The sample's parts are joined when there are more than this, because a small frame has a large overhead."""


class SignalBatch(NamedTuple):
    """The signals of some consecutive rows of one piece."""

    piece: Piece
    sampling_scores: NumpyArray
    """A number from 0 to 1 for each row. The rows with the lowest are spread evenly over the dataset."""
    by_filter: list[pl.DataFrame]


class StoredSignals:
    """The signals of all filters, for the pieces whose result is up to date."""

    def __init__(self, context: PanelContext, passes: Sequence[MeasuringPass]) -> None:
        self._output = context.step_context.output
        self._tables: dict[Piece, list[Table]] = {}
        self.rows = 0
        """The number of rows that have signals."""
        self.rows_without_signals = 0
        """The number of rows in the pieces that are left out, because some of their signals have been deleted."""
        for piece in context.results:
            input_rows = context.step_context.results.require(context.step.upstream, piece).table()
            if input_rows.rows:
                self._add_piece(piece, input_rows, passes)

    def _add_piece(self, piece: Piece, input_rows: Table, passes: Sequence[MeasuringPass]) -> None:
        tables = []
        for measuring_pass in passes:
            table = measuring_pass.load(self._output, input_rows)
            if table is None:
                self.rows_without_signals += input_rows.rows
                return
            tables.append(table)
        self._tables[piece] = tables
        self.rows += input_rows.rows

    def batches(self) -> Iterator[SignalBatch]:
        rows_read = 0
        for piece, tables in self._tables.items():
            cursors = [RowCursor(read_table(self._output, table)) for table in tables]
            piece_rows = tables[0].rows
            piece_bytes = sum(table.stream.size for table in tables if table.stream)
            rows_per_batch = max(1, min(BATCH_ROWS, BATCH_BYTES * piece_rows // piece_bytes))
            for start in range(0, piece_rows, rows_per_batch):
                count = min(rows_per_batch, piece_rows - start)
                by_filter = [to_frame(cursor.take(count)) for cursor in cursors]
                yield SignalBatch(piece, sampling_scores(rows_read, count), by_filter)
                rows_read += count

    def sample(self) -> list[pl.DataFrame]:
        """Return each filter's signals for about `SAMPLE_ROWS` rows, with long texts cut short."""
        # Adding "" copies the text. A mere slice would keep the whole text, and its batch, in memory.
        shortened_texts = pl.col(pl.String).str.slice(0, MAX_NAME_CHARS) + ""
        parts = []
        for batch in self.batches():
            chosen_rows = np.flatnonzero(batch.sampling_scores <= SAMPLE_ROWS / self.rows)
            if len(chosen_rows):
                parts.append([signals[chosen_rows].with_columns(shortened_texts) for signals in batch.by_filter])
            if len(parts) > MAX_SAMPLE_PARTS:
                parts = [_join_by_filter(parts)]
        return _join_by_filter(parts)


def _join_by_filter(parts: Sequence[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    """Each part has a frame for each filter. Return one frame for each filter."""
    return [pl.concat(frames, how="vertical_relaxed", rechunk=True) for frames in zip(*parts, strict=True)]
