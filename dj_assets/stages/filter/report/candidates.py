"""Picks a few rows to quote under a chart, while the signals of all rows stream past.

A *signal* is a measurement that a filter takes of each row, and a *check* is its test of one. The rows come a *piece*
at a time, which is a part that the source is cut into.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.pieces import Piece
from dj_assets.panels.bins import MAX_NAME_CHARS


@dataclass(frozen=True)
class BatchOutcome:
    """What all the checks together did to a batch of one piece's rows. Each array has a value for each row."""

    piece: Piece
    is_searched: bool
    """Whether the piece is among those that examples are usually taken from."""
    failed_checks: NumpyArray
    """How many checks the row fails. It is kept if it fails none."""
    positions: NumpyArray
    """The row's position in the table that it went to: `rows` if it was kept, or else `rejects`."""
    sampling_scores: NumpyArray
    """A number from 0 to 1. The rows with the lowest are spread evenly over the dataset."""


class Candidate(NamedTuple):
    score: float
    piece: Piece
    position: int
    value: object
    """The row's value of the signal."""


@dataclass
class Shortlist:
    """The rows with the lowest scores so far, from the lowest up."""

    size: int
    candidates: list[Candidate] = field(default_factory=list)

    def offer(self, batch: BatchOutcome, is_eligible: NumpyArray, scores: NumpyArray, values: pl.Series) -> None:
        """Add those of the eligible rows whose scores are among the lowest `size` so far."""
        if not self._accepts_rows_from(batch):
            return
        is_full = len(self.candidates) == self.size
        score_to_beat = self.candidates[-1].score if is_full else np.inf
        rows = np.flatnonzero(is_eligible & (scores < score_to_beat))
        best_rows = rows[np.argsort(scores[rows], kind="stable")[: self.size]]
        for row in best_rows.tolist():
            value = values[row]
            if isinstance(value, str):
                value = value[:MAX_NAME_CHARS]
            self.candidates.append(Candidate(scores[row], batch.piece, int(batch.positions[row]), value))
        self.candidates.sort(key=lambda candidate: candidate.score)
        del self.candidates[self.size :]

    def _accepts_rows_from(self, batch: BatchOutcome) -> bool:
        """Each piece that has an example must be read. An extra piece is worth that only if there is no example yet."""
        return batch.is_searched or not self.candidates or self.candidates[0].piece is batch.piece
