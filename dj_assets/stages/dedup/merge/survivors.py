"""Chooses the *survivor* of each cluster: the one document of it that is kept. `index.py` explains the other terms.

The survivor is the first document by dataset, path and position. Under `keep` it is the first of those with the lowest
*rank*, which follows from a field. The datasets of `against` come first, beat any rank, and lose no documents.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.stages.dedup.merge.clusters import Clusters
from dj_assets.stages.dedup.merge.index import Index
from dj_assets.stages.dedup.merge.pieces import SignedPiece
from dj_assets.stages.dedup.merge.scratch import allocate, chunks
from dj_assets.stages.dedup.numbering import Numbering

LAST_PLACE = np.iinfo(np.int64).max


class Members(NamedTuple):
    """Some documents that are in clusters, in the order of their numbers."""

    numbers: NumpyArray
    clusters: NumpyArray
    pieces: NumpyArray
    """The index of each one's piece."""

    def where(self, rows: NumpyArray | slice) -> "Members":
        return Members(self.numbers[rows], self.clusters[rows], self.pieces[rows])


class Survivors:
    """The clusters, each with its survivor. `pieces` must be in the order of the index's numbers."""

    def __init__(
        self, task: TaskContext, index: Index, pieces: Sequence[SignedPiece], numbering: Numbering, clusters: Clusters
    ) -> None:
        self._task = task
        self._index = index
        self._is_own_piece = np.array([piece.against_dataset is None for piece in pieces], bool)
        numbers, cluster_of_member, self.cluster_count = clusters.members()
        self._members = Members(numbers, cluster_of_member, allocate(task, len(numbers)))
        for rows in chunks(task, len(numbers)):
            self._members.pieces[rows] = index.numbers.piece_of(numbers[rows])
        self.of_cluster = allocate(task, self.cluster_count)
        """The number of each cluster's survivor."""
        self.piece_of_cluster = allocate(task, self.cluster_count)
        """The index of its piece."""
        self._choose(_FileOrder(index, pieces, numbering), has_ranks=any(piece.ranks.rows for piece in pieces))

    def _all_members(self) -> Iterator[Members]:
        for rows in chunks(self._task, len(self._members.numbers)):
            yield self._members.where(rows)

    def survivors(self) -> Iterator[Members]:
        for members in self._all_members():
            yield members.where(np.flatnonzero(self.of_cluster[members.clusters] == members.numbers))

    def duplicates(self) -> Iterator[Members]:
        """Yield the documents that are set aside."""
        for members in self._all_members():
            is_duplicate = (self.of_cluster[members.clusters] != members.numbers) & self._is_own_piece[members.pieces]
            yield members.where(np.flatnonzero(is_duplicate))

    def _choose(self, file_order: "_FileOrder", has_ranks: bool) -> None:
        """Compare the members by each criterion in turn. Only those that are best so far stay in the running."""
        member_count = len(self._members.numbers)
        places = allocate(self._task, member_count)
        for rows in chunks(self._task, member_count):
            places[rows] = file_order.places(self._members.numbers[rows])
        criteria = [*self._read_ranks(), places] if has_ranks else [places]

        is_beaten = allocate(self._task, member_count, bool)
        for values in criteria:
            best = allocate(self._task, self.cluster_count, values.dtype)
            best.fill(LAST_PLACE if values is places else np.inf)
            for rows in chunks(self._task, member_count):
                in_running = ~is_beaten[rows]
                np.minimum.at(best, self._members.clusters[rows][in_running], values[rows][in_running])
            for rows in chunks(self._task, member_count):
                is_beaten[rows] |= values[rows] != best[self._members.clusters[rows]]

        for rows in chunks(self._task, member_count):
            winners = self._members.where(rows).where(np.flatnonzero(~is_beaten[rows]))
            self.of_cluster[winners.clusters] = winners.numbers
            self.piece_of_cluster[winners.clusters] = winners.pieces

    def _read_ranks(self) -> tuple[NumpyArray, NumpyArray]:
        """Return the `rank` and the `remainder` of each member."""
        member_count = len(self._members.numbers)
        ranks = allocate(self._task, member_count, np.float64)
        remainders = allocate(self._task, member_count, np.float64)
        for rows in chunks(self._task, member_count):
            members = self._members.where(rows)
            is_own = self._is_own_piece[members.pieces]
            ranks[rows][~is_own] = -np.inf
            if is_own.any():
                batch = self._index.look_up("ranks", members.numbers[is_own])
                ranks[rows][is_own] = arrays.to_numpy(batch["rank"])
                remainders[rows][is_own] = arrays.to_numpy(batch["remainder"])
        return ranks, remainders


class _FileOrder:
    """Gives documents their *places*, which are in the order of the datasets, the files' paths and the positions."""

    def __init__(self, index: Index, pieces: Sequence[SignedPiece], numbering: Numbering) -> None:
        numbered = {(each.against_dataset, each.piece): each for each in numbering.pieces}
        first_numbers: list[int] = []
        first_places: list[int] = []
        for piece, piece_start in zip(pieces, index.numbers.starts.tolist(), strict=False):
            files = numbered[piece.against_dataset, piece.piece]
            first_numbers += [piece_start + position for position in files.file_starts[:-1]]
            first_places += files.first_numbers
        self._first_numbers = np.array(first_numbers, np.int64)
        self._shifts = np.array(first_places, np.int64) - self._first_numbers

    def places(self, numbers: NumpyArray) -> NumpyArray:
        places: NumpyArray = numbers + self._shifts[np.searchsorted(self._first_numbers, numbers, "right") - 1]
        return places
