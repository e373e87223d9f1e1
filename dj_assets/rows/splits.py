"""Which split each row is in: by its file, or else by the hash that ingest stored as `_draw`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dj_assets.engine.listing import matches_file
from dj_assets.engine.pieces import Piece
from dj_assets.recipe import Recipe
from dj_resources.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.columnar.arrays import Array


class Splitter:
    """The splits as they apply to one piece."""

    def __init__(self, recipe: Recipe, piece: Piece) -> None:
        ruled = piece
        while ruled.member and not recipe.datasets[ruled.dataset].splits:
            ruled = ruled.member.piece
        splits = recipe.splits(ruled.dataset)
        self.names = sorted(splits)
        self._by_file: dict[int, str] = {}
        by_files = any(split.files for split in splits.values())
        for (file, *_), own in zip(ruled.spans, piece.spans, strict=True) if by_files else ():
            claims = [name for name in self.names if any(matches_file(p, file) for p in splits[name].files)]
            if len(claims) > 1:
                raise UserError(f'{file.label} is in the splits "{claims[0]}" and "{claims[1]}". Narrow their files.')
            if claims:
                self._by_file[own.file.id] = claims[0]
        # Shares lie along the hash in the order of their names, so test, train, val: growing either end takes rows
        # from train alone.
        rest = max(0.0, 1 - sum(splits[name].share or 0 for name in self.names))
        self._ends: dict[str, int] = {}
        total = 0.0
        for name in self.names if len(self._by_file) < len(piece.spans) else ():
            if not splits[name].files:
                total += splits[name].share or rest
                self._ends[name] = min(int(round(total, 12) * 2**64), 2**64 - 1)

    def identity(self) -> Any:
        """All that decides this piece's splits, and no more, for a fingerprint."""
        return [list(self._by_file.items()), self._ends]

    def assign(self, batch: pa.RecordBatch) -> Array:
        """Each row's split, as a position in `names`."""
        import numpy as np

        from dj_assets.columnar.arrays import to_numpy

        shared = np.array([self.names.index(name) for name in self._ends] or [0])
        ends = np.array(list(self._ends.values())[:-1], np.uint64)
        chosen: Array = shared[np.searchsorted(ends, to_numpy(batch["_draw"]), "right")]
        for name in set(self._by_file.values()):
            files = np.array([file for file, claim in self._by_file.items() if claim == name], np.uint64)
            chosen[np.isin(to_numpy(batch["_file"]), files)] = self.names.index(name)
        return chosen

    def split(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        from dj_assets.columnar.arrays import take

        chosen = self.assign(batch)
        for number, name in enumerate(self.names):
            if (mask := chosen == number).any():
                yield name, take(batch, mask)
