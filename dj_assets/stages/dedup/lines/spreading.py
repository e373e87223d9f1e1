"""The work of the three steps in `spread_steps`. `places` says what a line's place is, and `repeats` its number.

All copies of a line have one hash, so a line that makes up much of a dataset would overload its range. A piece
therefore sends only the first two copies of such a *frequent* line, and *holds* the rest. The second copy is certain to
be removed, and is their *stand-in*: they have the same first copy as it has.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import join_small
from dj_assets.engine.pieces import Piece
from dj_assets.engine.shuffle import hash_ranges, read_range, write_ranges
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.lines.places import PartitionPlaces, Places
from dj_assets.stages.dedup.lines.repeats import NO_STAND_INS, find_removals, write_removals
from dj_assets.stages.dedup.lines.tables import HELD_TABLE, STAND_INS_TABLE
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import RowCursor

SAMPLED_LINES = 1 << 14
"""So many lines at the start of a piece decide which of its lines are frequent."""
FREQUENT_SHARE_OF_RANGE = 0.25
MIN_FREQUENT_COPIES = 32
"""A line is frequent if its copies in the sample would fill that share of a range, and are at least this many."""

PartitionPieces = Sequence[dict[Piece, Result]]
"""The hashed pieces in one partition, of each dataset of `against` and last of the dataset itself."""


def _lay_out(datasets: PartitionPieces) -> Places:
    return Places([piece for results in datasets for piece in results.items()])


def split_lines(task: TaskContext, datasets: PartitionPieces) -> None:
    """Write the hash and the `place` of a partition's lines in a table for each range, less the lines that are held."""
    places = _lay_out(datasets)
    first_own_piece = len(places.pieces) - len(datasets[-1])

    def sent_lines() -> Iterator[pa.RecordBatch]:
        for index, (_, result) in enumerate(places.pieces):
            yield from _send_piece(task, result.table("lines"), int(places.starts[index]), index >= first_own_piece)

    range_count = task.context.recipe.partitions
    frames = map(arrays.to_frame, join_small(sent_lines(), task.compute.batch_bytes))
    write_ranges(task, ((frame, hash_ranges(frame["high"].to_numpy(), range_count)) for frame in frames))


def _send_piece(task: TaskContext, lines: Table, first_place: int, loses_lines: bool) -> Iterator[pa.RecordBatch]:
    """Yield the lines that a piece sends to their ranges, and write those that it holds."""

    def with_places(batch: pa.RecordBatch) -> pa.RecordBatch:
        places = arrays.from_numpy(arrays.to_numpy(batch["position"]) + first_place)
        return arrays.with_columns(batch.select(["high", "low"]), place=places)

    if lines.rows == 0:
        return
    cursor = RowCursor(map(with_places, task.read(lines)))
    sample = cursor.take(min(lines.rows, SAMPLED_LINES))
    batches = _with_rest(sample, cursor, lines.rows)
    frequent = _frequent_lines(sample, task.context.recipe.partitions)
    if frequent is None:
        yield from batches
        return

    stand_ins = frequent["stand_in"].to_numpy()
    held_copies = np.zeros(len(stand_ins), np.int64)
    for batch in batches:
        joined = arrays.to_frame(batch).join(frequent, on=["high", "low"], how="left", maintain_order="left")
        is_held = (joined["place"] > joined["stand_in"]).fill_null(False)
        yield arrays.filter_rows(batch, ~is_held.to_numpy())
        if loses_lines:
            held = joined.select("place", "stand_in").filter(is_held)
            held_copies += np.bincount(stand_ins.searchsorted(held["stand_in"].to_numpy()), minlength=len(stand_ins))
            task.write(arrays.to_batch(held), HELD_TABLE)
    if loses_lines:
        task.write(arrays.to_batch(pl.DataFrame({"place": stand_ins, "held": held_copies})), STAND_INS_TABLE)


def _with_rest(sample: pa.RecordBatch, cursor: RowCursor, row_count: int) -> Iterator[pa.RecordBatch]:
    yield sample
    rows_left = row_count - len(sample)
    while rows_left:
        batch = cursor.take(cursor.rows_in_batch())
        rows_left -= len(batch)
        yield batch


def _frequent_lines(sample: pa.RecordBatch, range_count: int) -> pl.DataFrame | None:
    """Return the hash of each frequent line and the place of its `stand_in`, in order, or None if there are none."""
    min_copies = max(len(sample) * FREQUENT_SHARE_OF_RANGE / range_count, MIN_FREQUENT_COPIES)
    # Most pieces have none, which NumPy finds out far sooner than Polars.
    _, copies = np.unique(arrays.to_numpy(sample["high"]), return_counts=True)
    if copies.max() < min_copies:
        return None
    lines = (
        arrays.to_frame(sample).group_by("high", "low").agg("place").filter(pl.col("place").list.len() >= min_copies)
    )
    return lines.select("high", "low", stand_in=pl.col("place").list.get(1)).sort("stand_in")


def match_lines(task: TaskContext, summaries: Sequence[PieceStep], splits: Sequence[Result], number: int) -> None:
    """Write the lines to remove in one range, in a table for each partition. `splits` has each partition's lines."""
    context = task.context

    def number_lines() -> tuple[PartitionPlaces, int]:
        numbering = Numbering(context, summaries)
        partitions = [each.piece.partition for each in numbering.pieces]
        return PartitionPlaces(numbering, partitions), numbering.first_own_number

    places, first_own_number = context.memoize_for_step(("line numbers", *summaries), number_lines)

    def with_numbers(partition: int, batch: pa.RecordBatch) -> pl.DataFrame:
        numbers = places.numbers_at(partition, arrays.to_numpy(batch["place"]))
        return arrays.to_frame(batch).drop("place").with_columns(number=numbers)

    stand_ins = [NO_STAND_INS]
    for partition, split in enumerate(splits):
        stand_ins += [with_numbers(partition, batch) for batch in task.read(split.table(STAND_INS_TABLE))]
    lines = (
        with_numbers(partition, batch)
        for partition, split in enumerate(splits)
        for batch in read_range(task, [split], number)
    )
    write_ranges(task, find_removals(task, lines, places, first_own_number, pl.concat(stand_ins).sort("number")))


def collect_removals(
    task: TaskContext, datasets: PartitionPieces, split: Result, matches: Sequence[Result], partition: int
) -> None:
    """Write the two tables of each piece in a partition that loses lines."""
    write_removals(task, _all_removals(task, split, matches, partition), _lay_out(datasets), memory_share=0.5)


def _all_removals(
    task: TaskContext, split: Result, matches: Sequence[Result], partition: int
) -> Iterator[pl.DataFrame]:
    """Yield the `place` and the `first` copy of the removals that the ranges found, and then of the held lines."""
    stored_places = [arrays.to_numpy(batch["place"]) for batch in task.read(split.table(STAND_INS_TABLE))]
    stand_ins = np.concatenate([np.empty(0, np.int64), *stored_places])  # They are sorted.
    firsts = np.zeros(len(stand_ins), np.uint64)
    for batch in read_range(task, matches, partition):
        places = arrays.to_numpy(batch["place"]).view(np.int64)
        is_stand_in = np.isin(places, stand_ins)
        firsts[stand_ins.searchsorted(places[is_stand_in])] = arrays.to_numpy(batch["first"])[is_stand_in]
        yield arrays.to_frame(batch)
    for batch in task.read(split.table(HELD_TABLE)):
        held_firsts = firsts[stand_ins.searchsorted(arrays.to_numpy(batch["stand_in"]))]
        yield pl.DataFrame({"place": arrays.to_numpy(batch["place"]).view(np.uint64), "first": held_firsts})
