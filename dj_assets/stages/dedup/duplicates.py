"""From all pieces' signatures to each piece's duplicates, and the setting aside of those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.clusters import ALONE, SURVIVES, find_clusters
from dj_assets.stages.dedup.facts import SignatureFacts
from dj_assets.store.records import Table
from dj_assets.store.tables import SubsetWriter


@dataclass
class _Signed:
    """A piece's signatures. Its documents are numbered in one run for each of its files."""

    piece: Piece
    table: Table
    other: str | None
    """The dataset, unless it is the one being deduplicated."""
    starts: list[int] = field(default_factory=lambda: [0])
    numbers: list[int] = field(default_factory=list)

    def read(self, task: TaskContext) -> Iterator[tuple[arrays.Array, arrays.Array, pa.RecordBatch]]:
        """Batches, with their rows' positions and numbers."""
        shifts, done = np.array(self.numbers, np.int64) - np.array(self.starts[:-1], np.int64), 0
        for batch in task.read(self.table):
            positions = np.arange(done, done := done + len(batch))
            yield positions, positions + shifts[np.searchsorted(self.starts, positions, "right") - 1], batch


def _number(task: TaskContext, steps: Sequence[PieceStep]) -> tuple[list[_Signed], int]:
    """By dataset, then path, then position. Packs of different partitions interleave in that order."""
    pieces, count = [], 0
    for step in steps:
        ranks = {file.id: rank for rank, file in enumerate(task.context.sources.files(step.upstream.name))}
        runs = []
        for piece, result in task.context.results.require_all(step).items():
            pieces.append(_Signed(piece, result.table(), None if step is steps[-1] else step.upstream.name))
            runs += [(ranks[file], len(pieces) - 1, rows) for file, rows in result.facts_as(SignatureFacts)["files"]]
        for _, index, rows in sorted(runs):
            pieces[index].numbers.append(count)
            pieces[index].starts.append(pieces[index].starts[-1] + rows)
            count += rows
    return pieces, count


def write_verdicts(task: TaskContext, steps: Sequence[PieceStep], distance: int) -> None:
    """For the last step's pieces, a table of the duplicates' positions and survivors. The other steps come first."""
    pieces, count = _number(task, steps)
    signatures = ((numbers, batch) for signed in pieces for _, numbers, batch in signed.read(task))
    links = find_clusters(task, signatures, count, distance)
    found, writing = 0, None
    for chunk in task.sort(_duplicates(task, pieces, links), ["piece", "position"], share=0.25):
        found += chunk.height
        if len(steps) > 1:
            others = pl.Series([signed.other for signed in pieces], dtype=pl.String)
            chunk = chunk.with_columns(_duplicate_in=others.gather(chunk["home"]))
        verdicts, start = arrays.to_batch(chunk.drop("piece", "home")), 0
        for rows, index in chunk["piece"].rle().struct.unnest().rows():
            if writing not in (None, name := pieces[index].piece.name):
                task.close_table(writing)
            task.write(arrays.copied(verdicts.slice(start, rows)), writing := name)
            start += rows
    task.result.rows = sum(signed.table.rows for signed in pieces if not signed.other) - found


def _duplicates(task: TaskContext, pieces: Sequence[_Signed], links: arrays.Array) -> Iterator[pl.DataFrame]:
    """Each with its survivor's key, and the piece that is its `home`."""

    def members() -> Iterator[pl.DataFrame]:
        for index, signed in enumerate(pieces):
            for positions, numbers, batch in signed.read(task):
                own = links[numbers]
                if len(rows := np.flatnonzero(own == SURVIVES if signed.other else own != ALONE)):
                    columns = {
                        "survivor": np.where(own[rows] == SURVIVES, numbers[rows], own[rows] - 1),
                        "number": numbers[rows],
                        "piece": np.full(len(rows), index),
                        "position": positions[rows],
                    }
                    keys = pl.Series(batch["_key"].take(arrays.from_numpy(rows)))
                    yield pl.DataFrame({**columns, "key": keys})

    survives, last = pl.col("survivor") == pl.col("number"), None
    for chunk in task.sort(members(), ["survivor", "number"], share=0.5):
        chunk = chunk if last is None else pl.concat([last, chunk])  # A large cluster goes on in the next chunk.
        last = chunk.filter(survives).tail(1)
        survivors = {"_duplicate_of": "key", "home": "piece"}
        named = chunk.with_columns(**{to: pl.when(survives).then(of).forward_fill() for to, of in survivors.items()})
        yield named.filter(~survives).select("piece", "position", *survivors)


def drop_duplicates(task: TaskContext, rows: Table, verdicts: Table, reason: str) -> None:
    if not verdicts.rows:
        task.result.tables["rows"] = rows
        return
    found = pl.concat(map(arrays.to_frame, task.read(verdicts)))
    positions, subset, start = found["position"].to_numpy(), SubsetWriter(task.output), 0
    for batch in task.read(rows):
        first, last = map(int, np.searchsorted(positions, (start, start + batch.num_rows)))
        keep = np.ones(batch.num_rows, bool)
        keep[positions[first:last] - start] = False
        start += batch.num_rows
        subset.write(batch, keep)
        if last > first:
            rejects = arrays.to_frame(arrays.take(batch, ~keep)).hstack(found[first:last].drop("position"))
            task.write(arrays.to_batch(rejects.with_columns(_reason=pl.lit(reason))), "rejects")
    task.result.tables["rows"] = subset.finish(rows)
