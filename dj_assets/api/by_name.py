"""The base of the results that have an entry for each dataset and blend of a recipe."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

Entry = TypeVar("Entry")


@dataclass(frozen=True, repr=False)
class EntriesByName(Mapping[str, Entry]):
    """Maps the name of each dataset, and then of each blend, to its entry."""

    datasets: Mapping[str, Entry]
    blends: Mapping[str, Entry]

    @property
    def _all(self) -> dict[str, Entry]:
        return {**self.datasets, **self.blends}

    def __getitem__(self, name: str) -> Entry:
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
