"""Numbers the documents of a list of pieces, and translates numbers from one such list to another.

Stored data refers to documents by number, and keeps the list that the numbers belong to. It so stays valid when pieces
come and go.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.stages.dedup.facts import PieceSize
from dj_assets.stages.dedup.merge.pieces import SignedPiece

GONE = -1
"""Stands for the number of a document, or the index of a piece, that a layout does not have."""


class Layout:
    """A list of pieces, whose documents are numbered from zero, one piece after another."""

    def __init__(self, pieces: Sequence[PieceSize]) -> None:
        self.pieces = pieces
        self.starts = arrays.offsets_from_lengths(np.array([count for _, count in pieces], np.int64))
        """The number of each piece's first document, and then how many documents there are."""
        self.document_count = int(self.starts[-1])

    @classmethod
    def of(cls, pieces: Iterable[SignedPiece]) -> "Layout":
        return cls([(piece.id, piece.signatures.rows) for piece in pieces])

    @cached_property
    def index_by_id(self) -> dict[str | None, int]:
        return {piece_id: index for index, (piece_id, _) in enumerate(self.pieces) if piece_id}

    def piece_of(self, documents: NumpyArray) -> NumpyArray:
        """Return the index of each document's piece."""
        return np.searchsorted(self.starts, documents, "right") - 1


class Renumbering:
    """Translates the numbers of documents in one layout to their numbers in another."""

    def __init__(self, source: Layout, target: Layout) -> None:
        self._source = source
        self.source_count = source.document_count
        target_indexes = target.index_by_id
        indexes = np.array([target_indexes.get(piece_id, GONE) for piece_id, _ in source.pieces], np.int64)
        self.is_gone = indexes == GONE
        """For each piece of the source, whether the target lacks it."""
        self._shifts = target.starts[indexes] - source.starts[:-1]

    def __call__(self, documents: NumpyArray) -> NumpyArray:
        """Return each document's new number, or `GONE`."""
        pieces = self._source.piece_of(documents)
        return np.where(self.is_gone[pieces], GONE, documents + self._shifts[pieces])
