"""Decides which split (train, val and so on) each row is in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.columnar.arrays import NumpyArray

HASH_RANGE = 2**64
"""Every row has a hash below this in its column `_draw`."""


@dataclass(frozen=True)
class Splitter:
    """A row is in the split that the recipe gives its file, if there is one. Otherwise the row's hash decides."""

    names: list[str]
    """All the splits, sorted."""
    split_by_file: dict[int, str]
    """The split of each file that the recipe assigns to one, by the id that its rows have in their column `_file`."""
    hash_bounds: dict[str, int]
    """Where each split's range of hashes ends, exclusive, in ascending order."""

    def identity(self) -> Any:
        """Return all that decides the splits and nothing more, so that stored results can depend on just that."""
        return [list(self.split_by_file.items()), self.hash_bounds]

    def assign(self, batch: pa.RecordBatch) -> NumpyArray:
        """Return each row's split, as a position in `names`."""
        import numpy as np

        from dj_assets.columnar.arrays import to_numpy

        split_of_range = np.array([self.names.index(name) for name in self.hash_bounds] or [0])
        inner_bounds = np.array(list(self.hash_bounds.values())[:-1], np.uint64)
        assigned: NumpyArray = split_of_range[np.searchsorted(inner_bounds, to_numpy(batch["_draw"]), "right")]
        for name in set(self.split_by_file.values()):
            file_ids = np.array([file for file, split in self.split_by_file.items() if split == name], np.uint64)
            assigned[np.isin(to_numpy(batch["_file"]), file_ids)] = self.names.index(name)
        return assigned

    def split(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield each split that has rows in this batch, with those rows."""
        from dj_assets.columnar.arrays import filter_rows

        if len(self.names) == 1 and batch.num_rows:
            yield self.names[0], batch
            return
        assigned = self.assign(batch)
        for index, name in enumerate(self.names):
            is_in_split = assigned == index
            if is_in_split.any():
                yield name, filter_rows(batch, is_in_split)
