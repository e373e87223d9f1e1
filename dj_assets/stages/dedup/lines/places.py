"""Lays pieces, the parts that the source is cut into, end to end, so that one integer says where a line is.

That integer is the line's *place*. Unlike its number, which `numbering` gives, it does not depend on other pieces.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.pieces import Piece
from dj_assets.stages.dedup.facts import LineSignatureFacts
from dj_assets.stages.dedup.numbering import Numbering
from dj_assets.store.records import Result


class Places:
    """The places of the lines of some pieces, each of which comes with the result that has its hashes."""

    def __init__(self, pieces: Sequence[tuple[Piece, Result]]) -> None:
        self.pieces = pieces
        line_counts = [sum(lines for _, lines in result.facts_as(LineSignatureFacts)["files"]) for _, result in pieces]
        self.starts = arrays.offsets_from_lengths(np.array(line_counts, np.int64))
        """The place of each piece's first line, and then how many lines there are."""

    def cut_by_piece(self, places: NumpyArray) -> Iterator[tuple[int, slice]]:
        """Given sorted places, yield the index of each piece that has some, and which of them it has."""
        for index, (start, end) in enumerate(pairwise(np.searchsorted(places, self.starts).tolist())):
            if end > start:
                yield index, slice(start, end)


class PartitionPlaces:
    """Converts between a line's number and its place, where each partition's pieces are laid out by themselves."""

    def __init__(self, numbering: Numbering, partitions: Sequence[int]) -> None:
        """`partitions` has the partition of each of the numbering's pieces."""
        self._numbering = numbering
        self._partitions = np.array(partitions, np.int64)
        line_counts: dict[int, int] = {}
        piece_starts = []
        files: dict[int, list[tuple[int, int]]] = {}
        for partition, piece in zip(partitions, numbering.pieces, strict=True):
            start = line_counts.get(partition, 0)
            piece_starts.append(start)
            line_counts[partition] = start + piece.item_count
            file_places = [start + position for position in piece.file_starts[:-1]]
            files.setdefault(partition, []).extend(zip(file_places, piece.first_numbers, strict=True))
        self._piece_starts = np.array(piece_starts, np.int64)
        self._files = {partition: np.array(pairs, np.int64).T.copy() for partition, pairs in files.items()}
        """For each partition, the place of each file's first line, and that line's number."""

    def numbers_at(self, partition: int, places: NumpyArray) -> NumpyArray:
        file_places, first_numbers = self._files[partition]
        numbers: NumpyArray = places + (first_numbers - file_places)[np.searchsorted(file_places, places, "right") - 1]
        return numbers

    def locate(self, numbers: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Return the partition and the place of each of these lines."""
        piece_indexes, positions = self._numbering.locate(numbers)
        return self._partitions[piece_indexes], self._piece_starts[piece_indexes] + positions
