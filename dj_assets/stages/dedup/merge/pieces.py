"""Identifies the pieces that the merge compares by their content, so that it can tell which it has seen before."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.step import PieceStep
from dj_assets.store.hashing import hash_bytes, hash_json
from dj_assets.store.records import Table

SMALL_DATASET_PIECES = 64
SMALL_DATASET_BYTES = 8 << 20
"""With no more pieces and no more bytes of signatures than these, a merge from nothing takes a fraction of a second."""


class SignedPiece(NamedTuple):
    """A piece that has documents, with their signatures."""

    id: str
    """A hash of its dataset, its name, its signatures and its ranks. To the merge, an edited piece is another piece."""
    piece: Piece
    against_dataset: str | None
    """The name of its dataset if that is one of `against`, or None if it is the one being deduplicated."""
    signatures: Table
    ranks: Table
    """It is empty unless `keep` is set, and for a dataset of `against`."""


def signed_pieces(
    context: StepContext, summaries: Sequence[PieceStep], ranks: PieceStep | None, partitions: Partitions | None = None
) -> list[SignedPiece]:
    """Return the pieces in these partitions, or else in all, in the order of their ids.

    `summaries` has the steps that hash the datasets of `against`, and last the one of the dataset itself.
    """
    rank_results = context.results.require_all(ranks, partitions) if ranks else {}
    pieces = []
    for summary in summaries:
        against_dataset = None if summary is summaries[-1] else summary.upstream.name
        for piece, result in context.results.require_all(summary, partitions).items():
            signatures = result.table()
            if signatures.rows == 0:
                continue
            piece_ranks = rank_results[piece].table() if ranks and against_dataset is None else Table()
            identity = f"{against_dataset or ''}/{signatures.digest}/{piece_ranks.digest}/{piece.name}"
            piece_id = hash_bytes(identity.encode(errors="surrogateescape"))
            pieces.append(SignedPiece(piece_id, piece, against_dataset, signatures, piece_ranks))
    return sorted(pieces, key=lambda each: each.id)


def is_small(signatures: Sequence[Table]) -> bool:
    """Return whether a merge of these tables is so quick that it should keep nothing for the next."""
    if len(signatures) > SMALL_DATASET_PIECES:
        return False
    return sum(blob.size for table in signatures for blob in table.blobs()) <= SMALL_DATASET_BYTES


def digest_of(pieces: Iterable[SignedPiece]) -> str:
    return hash_json([piece.id for piece in pieces])
