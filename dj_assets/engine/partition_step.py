"""The base of steps that spread work on the whole dataset, such as a merge or a shuffle, over the partitions.

Most steps have one result for each piece, a part of the source. These have one for each numbered partition.
"""

from abc import abstractmethod
from typing import Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.pieces import Piece
from dj_assets.engine.sources import Sources
from dj_assets.engine.step import PieceStep


class PartitionStep(PieceStep):
    """A step with one result for each numbered partition. Its methods get a `WholePartition` in place of a piece.

    A shuffle takes two such steps. The first reads its own partition of the step before it, and writes a table for
    each partition. The second sets `gathers_partitions`, and reads its table from every result of the first.
    """

    passes_rows = False
    has_numbered_partitions = True

    def pieces(self, sources: Sources) -> list[Piece]:
        return sources.whole_partitions(self.name)

    @abstractmethod
    def fingerprint_inputs(self, context: StepContext, piece: Piece) -> Any:
        """Return hashes of the content that the result for `piece.partition` is made from, as JSON."""
