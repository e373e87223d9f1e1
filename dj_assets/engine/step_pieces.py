"""The pieces that one step works on, by partition. A piece is a part of a source, and a partition a group of pieces."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.sources import Sources
from dj_assets.engine.step import PieceStep
from dj_assets.store.manifests import manifest_path


class StepPieces:
    def __init__(self, step: PieceStep, sources: Sources) -> None:
        self._step = step
        self._pieces = step.pieces(sources)

    def in_partitions(self, partitions: Partitions | None) -> Sequence[Piece]:
        """Return the pieces in these partitions, or else in all, in order."""
        if partitions is None:
            return self._pieces
        partition_set = set(partitions)
        if len(partition_set) == 1:
            return self._by_partition.get(partition_set.pop(), [])
        if partition_set.issuperset(self._counts):
            return self._pieces
        return [piece for piece in self._pieces if piece.is_in(partition_set)]

    @cached_property
    def _by_partition(self) -> dict[int | str, list[Piece]]:
        """A piece that has a named partition is under its number too."""
        groups: dict[int | str, list[Piece]] = defaultdict(list)
        for piece in self._pieces:
            groups[piece.partition].append(piece)
            if piece.group is not None:
                groups[piece.group].append(piece)
        return groups

    @cached_property
    def _counts(self) -> Counter[int | str]:
        return Counter(piece.partition_key for piece in self._pieces)

    @cached_property
    def manifest_paths(self) -> dict[int | str, str]:
        """The path of each partition's manifest. A partition with a single piece needs none."""
        step = self._step
        return {key: manifest_path(step.name, step.stage, key) for key, count in self._counts.items() if count > 1}
