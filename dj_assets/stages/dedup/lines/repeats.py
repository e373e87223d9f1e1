"""Finds the repeated lines, by sorting the hashes of the lines of all pieces.

A *piece* is a part that the source is cut into. A line's *position* is its index within its piece, and its *number* is
its index among all lines, as `numbering` has it. Of the copies of a line, the one with the lowest number is kept.

A piece that loses lines gets two tables, row for row. The one under the piece's name has each line's `position`. The
other has the number of the line's `first` copy. They are apart so that a piece need not be done again when nothing but
the place of a first copy has changed.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import LineMergeFacts
from dj_assets.stages.dedup.lines.splitting import LINES_PER_WINDOW
from dj_assets.stages.dedup.lines.tables import first_copies_table, removals_table
from dj_assets.stages.dedup.numbering import Numbering

MOST_REPEATED = 20
"""How many of the most repeated lines are noted for the report."""


class _RepeatCounts:
    """Counts the distinct lines that have lost copies, and keeps those that have lost most, as they stream past."""

    def __init__(self) -> None:
        self.distinct_lines = 0
        self._most_repeated = pl.DataFrame(schema={"len": pl.Int64, "value": pl.Int64})
        self._last_line = self._most_repeated.clear()
        """The next removals may be further copies of it, so its count is not final."""

    def add(self, firsts: NumpyArray) -> None:
        """Count some removals, given the number of each one's first copy. Copies of one line have to be adjacent."""
        runs = pl.Series(firsts).rle().struct.unnest().cast(pl.Int64)
        counts = pl.concat([self._last_line, runs]).group_by("value", maintain_order=True).sum().select("len", "value")
        self.distinct_lines += counts.height - self._last_line.height
        self._last_line = counts.tail(1)
        self._most_repeated = self._top(counts.head(-1))

    def _top(self, counts: pl.DataFrame) -> pl.DataFrame:
        candidates = pl.concat([self._most_repeated, counts])
        return candidates.top_k(MOST_REPEATED, by=["len", "value"], reverse=[False, True])

    def most_repeated(self) -> list[tuple[int, int]]:
        """Return the number of each line's first copy and how many copies it has lost, from the most to the fewest."""
        ordered = self._top(self._last_line).sort(["len", "value"], descending=[True, False])
        return list(zip(ordered["value"], ordered["len"], strict=True))


def write_repeats(task: TaskContext, numbering: Numbering) -> None:
    """Write the two tables of each piece that loses lines."""
    piece_starts = arrays.offsets_from_lengths(np.array([piece.item_count for piece in numbering.pieces], np.int64))
    counts = _RepeatCounts()

    def repeats_by_place() -> Iterator[pl.DataFrame]:
        """A line's `place` is its index if the pieces are laid end to end. One unsigned column sorts fastest."""
        for numbers, firsts in _find_repeats(task, numbering):
            counts.add(firsts)
            piece_indexes, positions = numbering.locate(numbers)
            yield pl.DataFrame({"place": piece_starts[piece_indexes] + positions, "first": firsts}).cast(pl.UInt64)

    open_tables: list[str] = []
    for chunk in task.sort(repeats_by_place(), ["place"], share=0.25):
        places = chunk["place"].to_numpy().view(np.int64)
        firsts = chunk["first"].to_numpy().view(np.int64)
        for piece_index, (start, end) in enumerate(pairwise(np.searchsorted(places, piece_starts).tolist())):
            if start == end:
                continue
            piece = numbering.pieces[piece_index].piece
            tables = [removals_table(piece), first_copies_table(piece)]
            if tables != open_tables:
                for table in open_tables:
                    task.close_table(table)
                open_tables = tables
            _write_column(task, tables[0], "position", places[start:end] - piece_starts[piece_index])
            _write_column(task, tables[1], "first", firsts[start:end])

    task.result.rows = numbering.own_row_count
    task.result.facts = LineMergeFacts(repeated_lines=counts.distinct_lines, most_repeated=counts.most_repeated())


def _write_column(task: TaskContext, table: str, name: str, values: NumpyArray) -> None:
    """Write in small batches, since the step that reads them may have far less memory than this one."""
    batch_rows = task.compute.batch_bytes // values.itemsize
    for start in range(0, len(values), batch_rows):
        task.write(pa.record_batch({name: arrays.from_numpy(values[start : start + batch_rows])}), table)


def _read_hashes(task: TaskContext, numbering: Numbering) -> Iterator[pl.DataFrame]:
    for piece in numbering.pieces:
        for batch in task.read(piece.result.table("lines")):
            numbers = piece.numbers_at(arrays.to_numpy(batch["position"]))
            yield arrays.to_frame(batch).select("high", "low", number=numbers)


def _find_repeats(task: TaskContext, numbering: Numbering) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Yield the numbers of lines to remove, and of each one's first copy. The copies of a line come together."""
    first_own_number = numbering.first_own_number
    last_hash = None
    last_first = 0
    # The number is part of the key, so that the copies of one line can be spread over any number of chunks.
    chunks = task.sort(_read_hashes(task, numbering), ["high", "low", "number"], share=0.5)
    for lines in chain.from_iterable(chunk.iter_slices(LINES_PER_WINDOW) for chunk in chunks):
        high, low, numbers = (column.to_numpy() for column in lines)
        is_first = np.empty(len(numbers), bool)
        is_first[0] = (high[0], low[0]) != last_hash
        is_first[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        firsts = np.append(last_first, numbers[is_first])[np.cumsum(is_first)]
        last_hash = (high[-1], low[-1])
        last_first = firsts[-1]
        is_removed = ~is_first & (numbers >= first_own_number)
        if is_removed.any():
            yield numbers[is_removed], firsts[is_removed]
