"""The base class of the built-in cleaners that loop in Python, and so use the run's worker processes."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from dj_assets.filters.base import BatchCleaner
from dj_resources.processes.pool import ProcessPool

if TYPE_CHECKING:
    import polars as pl


class PythonCleaner(BatchCleaner):
    @abstractmethod
    def rewrite_in(self, texts: pl.Series, processes: ProcessPool) -> pl.Series:
        """Return the new text of each row, in the same order."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        return self.rewrite_in(texts, ProcessPool())
