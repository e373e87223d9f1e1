"""Finds each piece's duplicates from the signatures of all pieces, and sets them aside, in the table `rejects`.

A *piece* is a part that the source is cut into, and a *signature* is a few hashes of one document. A document's
*position* is the index of its row within its piece. Its *number* is its index among all the documents that are
compared. One document of each cluster of matching ones is the *survivor*, and is kept. It is the one with the lowest
number, or under the setting `keep` the one with the lowest *rank*, which follows from a field.

The setting `against` names other datasets, whose documents are compared too but never dropped.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.pieces import Piece
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.clusters import ALONE, SURVIVES, NumberedSignatures, find_clusters
from dj_assets.stages.dedup.numbering import NumberedPiece, Numbering
from dj_assets.store.records import Result, Table
from dj_assets.store.tables import RowCursor, SubsetWriter


def write_duplicates(
    task: TaskContext,
    numbering: Numbering,
    max_distance: int,
    ranks: Mapping[Piece, Result] | None,
    *,
    has_against: bool,
) -> None:
    """Write a table of duplicates for each piece that has any, under the piece's name.

    A table has each duplicate's `position`, and its survivor's key in `_duplicate_of`. With `against`, `_duplicate_in`
    names the survivor's dataset if that is another one. `ranks` has a table of each piece's ranks, if `keep` is set.
    """
    pieces = numbering.pieces
    links = find_clusters(task, _read_signatures(task, numbering), numbering.item_count, max_distance)
    members = _cluster_members(task, numbering, links, ranks)
    order = ["cluster", "number"] if ranks is None else ["cluster", "rank", "remainder", "number"]
    all_duplicates = _duplicates_with_survivors(task.sort(members, order, share=0.5))

    against_datasets = pl.Series([piece.against_dataset for piece in pieces], dtype=pl.String)
    duplicate_count = 0
    for chunk in task.sort(all_duplicates, ["piece", "position"], share=0.25):
        duplicate_count += chunk.height
        if has_against:
            chunk = chunk.with_columns(_duplicate_in=against_datasets.gather(chunk["survivor_piece"]))
        for piece_index, duplicates in _split_by_piece(chunk.drop("survivor_piece")):
            task.write_in_turn(duplicates, pieces[piece_index].piece.name)
    task.result.rows = numbering.own_row_count - duplicate_count


def _read_piece(task: TaskContext, piece: NumberedPiece) -> Iterator[tuple[NumpyArray, NumpyArray, pa.RecordBatch]]:
    """Yield the positions, the numbers and the signatures of the documents, a batch at a time."""
    batch_start = 0
    for batch in task.read(piece.result.table()):
        positions = np.arange(batch_start, batch_start + len(batch))
        yield positions, piece.numbers_at(positions), batch
        batch_start += len(batch)


def _read_signatures(task: TaskContext, numbering: Numbering) -> NumberedSignatures:
    for piece in numbering.pieces:
        for _, numbers, batch in _read_piece(task, piece):
            if "has_value" not in batch.schema.names:
                yield numbers, batch
                continue
            has_value = pl.Series(batch["has_value"]).to_numpy()
            if has_value.any():
                yield numbers[has_value], arrays.filter_rows(batch, has_value)


def _cluster_members(
    task: TaskContext, numbering: Numbering, links: NumpyArray, ranks: Mapping[Piece, Result] | None
) -> Iterator[pl.DataFrame]:
    """Yield the documents that are in a cluster, each with the number of that cluster's first document.

    The datasets of `against` lose no rows, so only their first documents are yielded, with a rank that beats any other.
    """
    for piece_index, piece in enumerate(numbering.pieces):
        rank_cursor = None
        if ranks is not None and piece.against_dataset is None:
            rank_cursor = RowCursor(task.read(ranks[piece.piece].table()))
        for positions, numbers, batch in _read_piece(task, piece):
            batch_links = links[numbers]
            is_member = batch_links == SURVIVES if piece.against_dataset else batch_links != ALONE
            rows = np.flatnonzero(is_member)
            columns = {
                "cluster": np.where(batch_links[rows] == SURVIVES, numbers[rows], batch_links[rows] - 1),
                "number": numbers[rows],
                "piece": np.full(len(rows), piece_index),
                "position": positions[rows],
                "key": pl.Series(batch["_key"].take(arrays.from_numpy(rows))),
            }
            if rank_cursor:
                columns |= arrays.to_frame(rank_cursor.take(len(batch)))[rows].to_dict()
            elif ranks is not None:
                columns["rank"] = np.full(len(rows), -np.inf)
                columns["remainder"] = np.zeros(len(rows))
            if len(rows):
                yield pl.DataFrame(columns)


def _duplicates_with_survivors(sorted_members: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield each duplicate's `piece` and `position`, and its survivor's key (`_duplicate_of`) and `survivor_piece`.

    Each survivor comes just before its duplicates, so its values can be filled forward.
    """
    is_survivor = pl.col("cluster").ne_missing(pl.col("cluster").shift(1))
    last_survivor = None
    for chunk in sorted_members:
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
