"""Gives the search the vectors of all pieces, in bounded memory. A piece is a part that the source is cut into.

A row's *slot* is its place when the pieces are read one after another. Its *turn* is its place in the order in which
rows are kept: those of `against` first, then by rank if `keep` is set, and then by path and position.
"""

import os
import tempfile
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.step import PieceStep
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.scratch import allocate, chunks
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.stages.dedup.semantic.cells import MAX_ROWS_IN_ONE_CELL, ROWS_PER_CENTRE
from dj_assets.stages.dedup.semantic.vectors import decode_vectors

CENTRE_COPIES = 6
"""How many times its stored size a centre takes, as it is read and then put in the graph in float32."""


class _ValueFile:
    """A string or a binary value for each slot, in a temporary file."""

    def __init__(self, task: TaskContext, count: int) -> None:
        self._file = task.enter_context(tempfile.TemporaryFile(dir=task.output.scratch()))  # noqa: SIM115
        self._offsets = allocate(task, count + 1)

    def append(self, slots: slice, values: pa.Array) -> None:
        self._file.write(arrays.value_bytes(values).data)
        self._file.flush()
        self._offsets[slots.start + 1 : slots.stop + 1] = self._offsets[slots.start] + arrays.lengths(values).cumsum()

    def sizes(self, slots: NumpyArray) -> NumpyArray:
        sizes: NumpyArray = self._offsets[slots + 1] - self._offsets[slots]
        return sizes

    def read(self, slots: NumpyArray) -> list[bytes]:
        # All that has been read of a mapped file would count as the process's memory.
        descriptor = self._file.fileno()
        places = zip(self.sizes(slots).tolist(), self._offsets[slots].tolist(), strict=True)
        return [os.pread(descriptor, size, offset) for size, offset in places]


class EmbeddedRows:
    """The rows of all the datasets that are compared. Its methods take turns."""

    def __init__(self, task: TaskContext, numbering: Numbering, ranks: PieceStep | None) -> None:
        self._task = task
        self._numbering = numbering
        self.count = numbering.item_count
        self.first_own_turn = numbering.first_own_number
        self.piece_starts = arrays.offsets_from_lengths(np.array([each.item_count for each in numbering.pieces]))
        """The first slot of each of the numbering's pieces, and then how many slots there are."""
        self._vectors = _ValueFile(task, self.count)
        self._keys = _ValueFile(task, self.count)
        self._groups = allocate(task, self.count)
        self._centre_slot_by_content: dict[bytes, int] = {}
        self._read_signatures()

        self.slot_of_turn = allocate(task, self.count)
        self._take_turns(ranks)
        self.turn_of_slot = allocate(task, self.count)
        for turns in chunks(task, self.count):
            self.turn_of_slot[self.slot_of_turn[turns]] = np.arange(turns.start, turns.stop)

    def _read_signatures(self) -> None:
        start = 0
        for piece in self._numbering.pieces:
            for batch in self._task.read(piece.result.table()):
                slots = slice(start, start + len(batch))
                self._vectors.append(slots, batch["value"])
                self._keys.append(slots, batch["_key"])
                self._groups[slots] = arrays.to_numpy(batch["group"])
                # The sample goes by a hash, so that it has no vector twice, and changes little when rows are added.
                contents = zip(batch["content"].to_pylist(), arrays.lengths(batch["value"]).tolist(), strict=True)
                for slot, (content, size) in enumerate(contents, start):
                    if size and int.from_bytes(content) % ROWS_PER_CENTRE == 0:
                        self._centre_slot_by_content.setdefault(content, slot)
                start = slots.stop

    def _take_turns(self, ranks: PieceStep | None) -> None:
        if ranks is None:
            for piece, start in zip(self._numbering.pieces, self.piece_starts.tolist(), strict=False):
                positions = np.arange(piece.item_count)
                self.slot_of_turn[piece.numbers_at(positions)] = start + positions
            return
        turn = 0
        for chunk in self._task.sort(self._ranked_slots(ranks), ["rank", "remainder", "number"], share=0.5):
            self.slot_of_turn[turn : turn + chunk.height] = chunk["slot"].to_numpy()
            turn += chunk.height

    def _ranked_slots(self, ranks: PieceStep) -> Iterator[pl.DataFrame]:
        for piece, start in zip(self._numbering.pieces, self.piece_starts.tolist(), strict=False):
            if piece.item_count == 0:
                continue
            positions = np.arange(piece.item_count)
            frame = pl.DataFrame({"number": piece.numbers_at(positions), "slot": start + positions})
            if piece.against_dataset:
                yield frame.with_columns(rank=-np.inf, remainder=0.0)
            else:
                table = self._task.context.results.require(ranks, piece.piece).table()
                yield frame.hstack(pl.concat(map(arrays.to_frame, self._task.read(table))).cast(pl.Float64))

    def centres(self) -> NumpyArray | None:
        """Return the vectors of a sample of the rows, or None if there are so few rows that one cell will do."""
        by_content = self._centre_slot_by_content
        if self.count <= MAX_ROWS_IN_ONE_CELL or not by_content:
            return None
        slots = np.array([by_content[content] for content in sorted(by_content)])
        size = int(self._vectors.sizes(slots).sum())
        self._task.memory_limit.claim(size, CENTRE_COPIES, "the sample of embeddings that guides the search")
        return decode_vectors(self._vectors.read(slots))

    def has_vector(self, turns: NumpyArray) -> NumpyArray:
        return self._vectors.sizes(self.slot_of_turn[turns]) > 0

    def vectors(self, turns: NumpyArray) -> NumpyArray:
        return decode_vectors(self._vectors.read(self.slot_of_turn[turns]))

    def groups(self, turns: NumpyArray) -> NumpyArray:
        groups: NumpyArray = self._groups[self.slot_of_turn[turns]]
        return groups

    def keys(self, turns: NumpyArray) -> list[str]:
        return [key.decode() for key in self._keys.read(self.slot_of_turn[turns])]
