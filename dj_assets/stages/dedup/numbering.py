"""Numbers the items that dedup compares, which are documents or lines, so that the first has the lowest number.

A *piece* is a part that the source is cut into. An item's *position* is its index within its piece, and its *number* is
its index among all the items: by dataset, then by the file's path, then by position. That is not the order of the
pieces, because a piece that packs several small files need not hold adjacent ones.

The setting `against` names other datasets, whose items come first and are never dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.step import PieceStep
from dj_assets.stages.dedup.facts import SignatureFacts
from dj_assets.store.records import Result


@dataclass
class NumberedPiece:
    """A piece's signatures, and the numbers of its items, which are consecutive within each of its files."""

    summary: PieceStep
    """The step that made the signatures."""
    piece: Piece
    result: Result
    against_dataset: str | None
    """The name of its dataset if that is one of `against`, or None if it is the one being deduplicated."""
    file_starts: list[int] = field(default_factory=lambda: [0])
    """The position of each file's first item, and then how many items the piece has."""
    first_numbers: list[int] = field(default_factory=list)
    """The number of each file's first item."""

    @property
    def item_count(self) -> int:
        return self.file_starts[-1]

    def add_file(self, first_number: int, item_count: int) -> None:
        self.first_numbers.append(first_number)
        self.file_starts.append(self.file_starts[-1] + item_count)

    def numbers_at(self, positions: NumpyArray) -> NumpyArray:
        offsets = np.array(self.first_numbers, np.int64) - np.array(self.file_starts[:-1], np.int64)
        numbers: NumpyArray = positions + offsets[np.searchsorted(self.file_starts, positions, "right") - 1]
        return numbers


class Numbering:
    """The pieces of all the datasets that are compared, with their items numbered."""

    def __init__(self, context: StepContext, summaries: Sequence[PieceStep]) -> None:
        """`summaries` has the steps that hash the datasets of `against`, and last the one of the dataset itself."""
        self.pieces: list[NumberedPiece] = []
        self.item_count = 0
        file_parts = []  # The first number, the piece and the first position of each file's items within one piece.
        for summary in summaries:
            against_dataset = None if summary is summaries[-1] else summary.upstream.name
            for piece_index, item_count in self._add_pieces(context, summary, against_dataset):
                piece = self.pieces[piece_index]
                file_parts.append((self.item_count, piece_index, piece.item_count))
                piece.add_file(self.item_count, item_count)
                self.item_count += item_count
        self._part_numbers, self._part_pieces, self._part_positions = np.array(file_parts, np.int64).reshape(-1, 3).T

    def _add_pieces(
        self, context: StepContext, summary: PieceStep, against_dataset: str | None
    ) -> list[tuple[int, int]]:
        """Add a dataset's pieces. Return the piece's index and the count of items of each file, in the files' order."""
        file_ranks = {file.id: rank for rank, file in enumerate(context.sources.files(summary.upstream.name))}
        ranked = []
        for piece, result in context.results.require_all(summary).items():
            for file_id, item_count in result.facts_as(SignatureFacts)["files"]:
                ranked.append((file_ranks[file_id], len(self.pieces), item_count))
            self.pieces.append(NumberedPiece(summary, piece, result, against_dataset))
        return [(piece_index, item_count) for _, piece_index, item_count in sorted(ranked) if item_count]

    @property
    def first_own_number(self) -> int:
        """The lowest number that belongs to no dataset of `against`."""
        return sum(piece.item_count for piece in self.pieces if piece.against_dataset)

    @property
    def own_row_count(self) -> int:
        return sum(piece.result.rows for piece in self.pieces if piece.against_dataset is None)

    def locate(self, numbers: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Return the index in `pieces`, and the position in that piece, of each of these items."""
        parts = np.searchsorted(self._part_numbers, numbers, "right") - 1
        return self._part_pieces[parts], numbers - self._part_numbers[parts] + self._part_positions[parts]
