"""Writes a table of duplicates for each piece that has any, under the piece's name. `index.py` explains the terms.

A table has each duplicate's `position` in its piece, and its survivor's key in `_duplicate_of`. With `against`,
`_duplicate_in` names the survivor's dataset if that is another one.

Each table has a *checksum*, which follows from the positions and from where their survivors are, and so needs no keys.
A table whose checksum is that of the last merge is not made again.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.facts import DuplicateTableFacts
from dj_assets.stages.dedup.merge.entries import SPREADING_FACTOR
from dj_assets.stages.dedup.merge.index import Index
from dj_assets.stages.dedup.merge.pieces import SignedPiece
from dj_assets.stages.dedup.merge.scratch import allocate
from dj_assets.stages.dedup.merge.survivors import Members, Survivors
from dj_assets.store.records import Result, Table
from dj_assets.store.table_bundles import worth_keeping, write_bundles
from dj_assets.store.tables import TableWriter

MAX_UNBUNDLED_PIECES = 64
"""With more pieces than this, their tables share files."""


def write_duplicate_tables(
    task: TaskContext,
    index: Index,
    pieces: Sequence[SignedPiece],
    survivors: Survivors,
    has_against: bool,
    previous: Result,
) -> Result:
    """Return a result with all the tables. It shares those that have not changed with `previous`."""
    counts, sums = _count_and_sum(index, pieces, survivors)
    index_by_name = {pieces[piece].piece.name: piece for piece in np.flatnonzero(counts).tolist()}
    checksums = dict(zip(index_by_name, sums[counts > 0].tolist(), strict=True))
    previous_checksums = previous.facts_as(DuplicateTableFacts).get("checksums", {})
    unchanged = {
        name: table for name, table in previous.tables.items() if checksums.get(name) == previous_checksums[name]
    }
    tables = worth_keeping(unchanged)
    task.context.store.verify(Result(tables=tables).blobs())  # Later steps trust what this run has put in a result.

    is_rewritten = np.zeros(len(pieces), bool)
    is_rewritten[[piece for name, piece in index_by_name.items() if name not in tables]] = True
    if is_rewritten.any():
        batches = _rows_by_piece(task, index, pieces, survivors, is_rewritten, has_against)
        tables |= write_tables(task, batches, len(pieces))
    return Result(tables=tables, facts=DuplicateTableFacts(checksums=checksums))


def write_tables(
    task: TaskContext, batches: Iterator[tuple[str, pa.RecordBatch]], piece_count: int
) -> dict[str, Table]:
    """Write a table for each name. The batches of one table have to follow one another."""
    tables = ((name, map(itemgetter(1), group)) for name, group in groupby(batches, itemgetter(0)))
    if piece_count > MAX_UNBUNDLED_PIECES:
        return write_bundles(task.output, tables)
    return {name: _write_table(task, table_batches) for name, table_batches in tables}


def _count_and_sum(index: Index, pieces: Sequence[SignedPiece], survivors: Survivors) -> tuple[NumpyArray, NumpyArray]:
    """Return each piece's number of duplicates, and the checksum of its table."""
    starts = index.numbers.starts
    piece_hashes = np.array([int(piece.id[:16], 16) for piece in pieces], np.uint64)
    counts = np.zeros(len(pieces), np.int64)
    sums = np.zeros(len(pieces), np.uint64)
    for duplicates in survivors.duplicates():
        survivor_pieces = survivors.piece_of_cluster[duplicates.clusters]
        survivor_positions = survivors.of_cluster[duplicates.clusters] - starts[survivor_pieces]
        positions = duplicates.numbers - starts[duplicates.pieces]
        survivor_hashes = _mix(piece_hashes[survivor_pieces] + survivor_positions.view(np.uint64))
        np.add.at(sums, duplicates.pieces, _mix(survivor_hashes + positions.view(np.uint64)))
        np.add.at(counts, duplicates.pieces, 1)
    return counts, sums


def _mix(values: NumpyArray) -> NumpyArray:
    """Turn each 64-bit number into a hash of it, in place."""
    for _ in range(3):
        values ^= values >> 32
        values *= SPREADING_FACTOR
    return values


def _rows_by_piece(
    task: TaskContext,
    index: Index,
    pieces: Sequence[SignedPiece],
    survivors: Survivors,
    is_rewritten: NumpyArray,
    has_against: bool,
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield the name of a piece and some rows of its table, for each of the pieces that are rewritten, in turn."""

    def rewritten_duplicates() -> Iterator[Members]:
        for duplicates in survivors.duplicates():
            if len(rows := np.flatnonzero(is_rewritten[duplicates.pieces])):
                yield duplicates.where(rows)

    is_needed = allocate(task, survivors.cluster_count, bool)
    for duplicates in rewritten_duplicates():
        is_needed[duplicates.clusters] = True
    keys, key_row_of_cluster = _read_survivor_keys(task, index, survivors, is_needed)
    datasets = arrays.to_array(pl.Series([piece.against_dataset for piece in pieces], dtype=pl.String))

    for duplicates in rewritten_duplicates():
        batch = arrays.batch_from_numpy(position=duplicates.numbers - index.numbers.starts[duplicates.pieces])
        key_rows = arrays.from_numpy(key_row_of_cluster[duplicates.clusters])
        batch = arrays.with_columns(batch, _duplicate_of=keys.take(key_rows))
        if has_against:
            survivor_pieces = arrays.from_numpy(survivors.piece_of_cluster[duplicates.clusters])
            batch = arrays.with_columns(batch, _duplicate_in=datasets.take(survivor_pieces))
        cuts = [*np.flatnonzero(np.diff(duplicates.pieces, prepend=-1)).tolist(), len(batch)]
        for start, end in pairwise(cuts):
            yield pieces[duplicates.pieces[start]].piece.name, batch.slice(start, end - start)


def _read_survivor_keys(
    task: TaskContext, index: Index, survivors: Survivors, is_needed: NumpyArray
) -> tuple[pa.Array, NumpyArray]:
    """Return the keys of the survivors of the needed clusters, in a mapped file, and for each cluster its key's row."""
    row_of_cluster = allocate(task, survivors.cluster_count)
    offsets = allocate(task, int(np.count_nonzero(is_needed)) + 1)
    row_count = 0
    with tempfile.TemporaryFile(dir=task.output.scratch()) as file:
        for members in survivors.survivors():
            needed = members.where(np.flatnonzero(is_needed[members.clusters]))
            if len(needed.numbers) == 0:
                continue
            keys = index.look_up("keys", needed.numbers)["key"]
            file.write(arrays.value_bytes(keys).data)
            rows = np.arange(row_count, row_count + len(keys))
            row_of_cluster[needed.clusters] = rows
            offsets[rows + 1] = offsets[row_count] + np.cumsum(arrays.lengths(keys))
            row_count += len(keys)
        file.flush()
        return arrays.strings_from_buffer(offsets, np.memmap(file, np.uint8, "r")), row_of_cluster


def _write_table(task: TaskContext, batches: Iterator[pa.RecordBatch]) -> Table:
    with TableWriter(task.output) as writer:
        for batch in batches:
            writer.write(batch)
        return writer.finish()
