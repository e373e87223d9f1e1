"""Finds each piece's duplicates from the signatures of all pieces, and sets them aside, in the table `rejects`.

A *piece* is a part that the source is cut into, and a *signature* is a few hashes of one document. A document's
*position* is the index of its row within its piece. Its *number* is its index among all the documents that are
compared. Of a cluster of matching documents, the one with the lowest number is the *survivor*, and is kept.

The setting `against` names other datasets, whose documents are compared too but never dropped.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.clusters import ALONE, SURVIVES, NumberedSignatures, find_clusters
from dj_assets.stages.dedup.facts import SignatureFacts
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import SubsetWriter


class DatasetSignatures(NamedTuple):
    dataset: str
    results: Mapping[Piece, Result]
    """Each piece's table of signatures, with its `SignatureFacts`."""


@dataclass
class _PieceSignatures:
    """A piece's signatures, and the numbers of its documents, which are consecutive within each of its files."""

    piece: Piece
    table: Table
    against_dataset: str | None
    """The name of its dataset if that is one of `against`, or None if it is the one being deduplicated."""
    file_starts: list[int] = field(default_factory=lambda: [0])
    """The position of each file's first document, and then how many documents the piece has."""
    first_numbers: list[int] = field(default_factory=list)
    """The number of each file's first document."""

    def add_file(self, first_number: int, row_count: int) -> None:
        self.first_numbers.append(first_number)
        self.file_starts.append(self.file_starts[-1] + row_count)

    def read(self, task: TaskContext) -> Iterator[tuple[NumpyArray, NumpyArray, pa.RecordBatch]]:
        """Yield the positions, the numbers and the signatures of the documents, a batch at a time."""
        number_offsets = np.array(self.first_numbers, np.int64) - np.array(self.file_starts[:-1], np.int64)
        batch_start = 0
        for batch in task.read(self.table):
            positions = np.arange(batch_start, batch_start + len(batch))
            file_indexes = np.searchsorted(self.file_starts, positions, "right") - 1
            yield positions, positions + number_offsets[file_indexes], batch
            batch_start += len(batch)


def write_duplicates(task: TaskContext, datasets: Sequence[DatasetSignatures], max_distance: int) -> None:
    """Write a table of duplicates for each piece of the last dataset that has any, under the piece's name.

    The datasets before it are those of `against`. A table has each duplicate's `position`, and its survivor's key in
    `_duplicate_of`. With `against`, `_duplicate_in` names the survivor's dataset if that is another one.
    """
    pieces = _number_documents(task, datasets)
    document_count = sum(piece.table.rows for piece in pieces)
    links = find_clusters(task, _read_signatures(task, pieces), document_count, max_distance)

    against_datasets = pl.Series([piece.against_dataset for piece in pieces], dtype=pl.String)
    duplicate_count = 0
    open_table = None
    for chunk in task.sort(_duplicates_with_survivors(task, pieces, links), ["piece", "position"], share=0.25):
        duplicate_count += chunk.height
        if len(datasets) > 1:
            chunk = chunk.with_columns(_duplicate_in=against_datasets.gather(chunk["survivor_piece"]))
        for piece_index, duplicates in _split_by_piece(chunk.drop("survivor_piece")):
            table = pieces[piece_index].piece.name
            if open_table is not None and open_table != table:
                task.close_table(open_table)
            task.write(duplicates, table)
            open_table = table

    rows_in = sum(piece.table.rows for piece in pieces if piece.against_dataset is None)
    task.result.rows = rows_in - duplicate_count


def _number_documents(task: TaskContext, datasets: Sequence[DatasetSignatures]) -> list[_PieceSignatures]:
    """Return all pieces, with their documents numbered by dataset, then by the file's path, then by position.

    That is not the order of the pieces, because a piece that packs several small files need not hold adjacent ones.
    """
    pieces: list[_PieceSignatures] = []
    next_number = 0
    for signatures in datasets:
        against_dataset = None if signatures is datasets[-1] else signatures.dataset
        file_ranks = {file.id: rank for rank, file in enumerate(task.context.sources.files(signatures.dataset))}
        file_parts = []
        for piece, result in signatures.results.items():
            for file_id, row_count in result.facts_as(SignatureFacts)["files"]:
                file_parts.append((file_ranks[file_id], len(pieces), row_count))
            pieces.append(_PieceSignatures(piece, result.table(), against_dataset))
        for _, piece_index, row_count in sorted(file_parts):
            pieces[piece_index].add_file(next_number, row_count)
            next_number += row_count
    return pieces


def _read_signatures(task: TaskContext, pieces: Sequence[_PieceSignatures]) -> NumberedSignatures:
    for piece in pieces:
        for _, numbers, batch in piece.read(task):
            yield numbers, batch


def _cluster_members(
    task: TaskContext, pieces: Sequence[_PieceSignatures], links: NumpyArray
) -> Iterator[pl.DataFrame]:
    """Yield the documents that are in a cluster, each with its survivor's number.

    The datasets of `against` lose no rows, so only their survivors are yielded.
    """
    for piece_index, piece in enumerate(pieces):
        for positions, numbers, batch in piece.read(task):
            batch_links = links[numbers]
            is_member = batch_links == SURVIVES if piece.against_dataset else batch_links != ALONE
            rows = np.flatnonzero(is_member)
            if len(rows) == 0:
                continue
            yield pl.DataFrame(
                {
                    "survivor": np.where(batch_links[rows] == SURVIVES, numbers[rows], batch_links[rows] - 1),
                    "number": numbers[rows],
                    "piece": np.full(len(rows), piece_index),
                    "position": positions[rows],
                    "key": pl.Series(batch["_key"].take(arrays.from_numpy(rows))),
                }
            )


def _duplicates_with_survivors(
    task: TaskContext, pieces: Sequence[_PieceSignatures], links: NumpyArray
) -> Iterator[pl.DataFrame]:
    """Yield each duplicate's `piece` and `position`, and its survivor's key (`_duplicate_of`) and `survivor_piece`."""
    is_survivor = pl.col("survivor") == pl.col("number")
    last_survivor = None
    # In this order each survivor comes just before its duplicates, so its values can be filled forward.
    for chunk in task.sort(_cluster_members(task, pieces, links), ["survivor", "number"], share=0.5):
        if last_survivor is not None:  # Its cluster may go on in this chunk.
            chunk = pl.concat([last_survivor, chunk])
        last_survivor = chunk.filter(is_survivor).tail(1)
        members = chunk.with_columns(
            _duplicate_of=pl.when(is_survivor).then("key").forward_fill(),
            survivor_piece=pl.when(is_survivor).then("piece").forward_fill(),
        )
        yield members.filter(~is_survivor).select("piece", "position", "_duplicate_of", "survivor_piece")


def _split_by_piece(duplicates: pl.DataFrame) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each value of the sorted column `piece`, with the other columns of its rows."""
    batch = arrays.to_batch(duplicates.drop("piece"))
    start = 0
    for row_count, piece_index in duplicates["piece"].rle().struct.unnest().rows():
        yield piece_index, arrays.copy_batch(batch.slice(start, row_count))
        start += row_count


def drop_duplicates(task: TaskContext, rows: Table, duplicates_table: Table, reason: str) -> None:
    """Set aside, for `reason`, the rows that a piece's table from `write_duplicates` lists, and keep the others."""
    if duplicates_table.rows == 0:
        task.result.tables["rows"] = rows
        return
    duplicates = pl.concat(map(arrays.to_frame, task.read(duplicates_table)))
    positions = duplicates["position"].to_numpy()
    kept_rows = SubsetWriter(task.output)
    batch_start = 0
    for batch in task.read(rows):
        batch_end = batch_start + batch.num_rows
        first, end = np.searchsorted(positions, (batch_start, batch_end)).tolist()
        keep = np.ones(batch.num_rows, bool)
        keep[positions[first:end] - batch_start] = False
        kept_rows.write(batch, keep)
        if end > first:
            survivors = duplicates[first:end].drop("position")
            rejects = arrays.to_frame(arrays.filter_rows(batch, ~keep)).hstack(survivors)
            task.write(arrays.to_batch(rejects.with_columns(_reason=pl.lit(reason))), "rejects")
        batch_start = batch_end
    task.result.tables["rows"] = kept_rows.finish(rows)
