"""Finds the repeated lines, by sorting the hashes of the lines of all pieces.

A *piece* is a part that the source is cut into. A line's *position* is its index within its piece, and its *number* is
its index among all lines, as `numbering` has it. Of the copies of a line, the one with the lowest number is kept.

A piece that loses lines gets two tables, row for row. The one under the piece's name has each line's `position`. The
other has the number of the line's `first` copy. They are apart so that a piece need not be done again when nothing but
the place of a first copy has changed.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import LineMergeFacts
from dj_assets.stages.dedup.lines.places import PartitionPlaces, Places
from dj_assets.stages.dedup.lines.splitting import LINES_PER_WINDOW
from dj_assets.stages.dedup.lines.tables import MOST_REPEATED, first_copies_table, removals_table
from dj_assets.stages.dedup.numbering import Numbering

NO_STAND_INS = pl.DataFrame(schema={"held": pl.Int64, "number": pl.Int64})


class _RepeatCounts:
    """Counts the distinct lines that have lost copies, and keeps those that have lost most, as they stream past."""

    def __init__(self) -> None:
        self.distinct_lines = 0
        self._most_repeated = pl.DataFrame(schema={"len": pl.Int64, "value": pl.Int64})
        self._last_line = self._most_repeated.clear()
        """The next removals may be further copies of it, so its count is not final."""

    def add(self, firsts: NumpyArray, copies: NumpyArray) -> None:
        """Count some removals, given each one's first copy and how many `copies` it stands for.

        The copies of one line have to be adjacent.
        """
        starts = np.flatnonzero(np.diff(firsts, prepend=-1))
        runs = pl.DataFrame({"len": np.add.reduceat(copies, starts), "value": firsts[starts]})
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
    """Do the whole merge in one task, as if all lines were in one range of hashes and all pieces in one partition."""
    places = PartitionPlaces(numbering, [0] * len(numbering.pieces))
    removals = find_removals(task, _read_hashes(task, numbering), places, numbering.first_own_number)
    pieces = Places([(piece.piece, piece.result) for piece in numbering.pieces])
    write_removals(task, (frame for frame, _ in removals), pieces, memory_share=0.25)
    task.result.rows = numbering.own_row_count


def _read_hashes(task: TaskContext, numbering: Numbering) -> Iterator[pl.DataFrame]:
    for piece in numbering.pieces:
        for batch in task.read(piece.result.table("lines")):
            numbers = piece.numbers_at(arrays.to_numpy(batch["position"]))
            yield arrays.to_frame(batch).select("high", "low", number=numbers)


def find_removals(
    task: TaskContext,
    lines: Iterable[pl.DataFrame],
    places: PartitionPlaces,
    first_own_number: int,
    stand_ins: pl.DataFrame = NO_STAND_INS,
) -> Iterator[tuple[pl.DataFrame, NumpyArray]]:
    """Yield the `place` and the `first` copy of lines to remove, with each one's partition. Then set the task's facts.

    `lines` has the `high` and `low` halves of each line's hash, and its `number`. `stand_ins` has, in order, the
    `number` of each line that stands for further copies, and how many of those are `held` elsewhere.
    """
    counts = _RepeatCounts()
    stand_in_numbers = stand_ins["number"].to_numpy()
    for numbers, firsts in _find_repeats(task, lines, first_own_number):
        copies = np.ones(len(numbers), np.int64)
        is_stand_in = np.isin(numbers, stand_in_numbers)
        copies[is_stand_in] += stand_ins["held"].to_numpy()[stand_in_numbers.searchsorted(numbers[is_stand_in])]
        counts.add(firsts, copies)
        partitions, line_places = places.locate(numbers)
        yield pl.DataFrame({"place": line_places, "first": firsts}).cast(pl.UInt64), partitions  # These sort fastest.
    task.result.facts = LineMergeFacts(repeated_lines=counts.distinct_lines, most_repeated=counts.most_repeated())


def _find_repeats(
    task: TaskContext, all_lines: Iterable[pl.DataFrame], first_own_number: int
) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Yield the numbers of lines to remove, and of each one's first copy. The copies of a line come together."""
    last_hash = None
    last_first = 0
    # The number is part of the key, so that the copies of one line can be spread over any number of chunks.
    chunks = task.sort(all_lines, ["high", "low", "number"], share=0.5)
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


def write_removals(task: TaskContext, removals: Iterable[pl.DataFrame], places: Places, memory_share: float) -> None:
    """Write the two tables of each piece that loses lines, given what `find_removals` yields for those pieces."""
    open_tables: list[str] = []
    for chunk in task.sort(removals, ["place"], memory_share):
        line_places = chunk["place"].to_numpy().view(np.int64)
        firsts = chunk["first"].to_numpy().view(np.int64)
        for index, rows in places.cut_by_piece(line_places):
            piece, _ = places.pieces[index]
            tables = [removals_table(piece), first_copies_table(piece)]
            if tables != open_tables:
                for table in open_tables:
                    task.close_table(table)
                open_tables = tables
            _write_column(task, tables[0], "position", line_places[rows] - places.starts[index])
            _write_column(task, tables[1], "first", firsts[rows])


def _write_column(task: TaskContext, table: str, name: str, values: NumpyArray) -> None:
    """Write in small batches, since the step that reads them may have far less memory than this one."""
    batch_rows = task.compute.batch_bytes // values.itemsize
    for start in range(0, len(values), batch_rows):
        task.write(pa.record_batch({name: arrays.from_numpy(values[start : start + batch_rows])}), table)
