"""A histogram of one value of every row, as `templates/histograms.html` draws it."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.bars import OUTCOME_CLASSES, Bar, name_bars, number_bars
from dj_assets.panels.bins import MAX_NAME_CHARS, NameBins, NumberBins, as_numbers, choose_name_bins, choose_number_bins
from dj_assets.panels.reading import sampling_scores
from dj_assets.panels.threshold import Threshold

SAMPLE_ROWS = 20_000


class Histogram:
    """Chooses its bins from a sample of the values. Then `count` is called with every batch, to count all rows."""

    def __init__(self, name: str, sample: pl.Series) -> None:
        """It draws the values as names, until `use_number_bins` is called."""
        self.name = name
        self.thresholds: Sequence[Threshold] = []
        self.median: float | None = None
        """The sample's median, or None if the values are drawn as names."""
        self.least = np.inf
        self.greatest = -np.inf
        self._set_bins(choose_name_bins(sample))

    @classmethod
    def of_texts(cls, name: str, sample: pl.Series) -> Self:
        """Return a histogram for a field's values, which are texts. It has an axis if most of them are numbers."""
        histogram = cls(name, sample)
        numbers = as_numbers(sample)
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) > sample.count() / 2:
            histogram.use_number_bins(numbers, is_integer=not sample.str.contains("[.eE]").any())
        return histogram

    def use_number_bins(self, numbers: NumpyArray, is_integer: bool, thresholds: Sequence[Threshold] = ()) -> None:
        self.thresholds = thresholds
        self.median = float(np.median(numbers))
        self._set_bins(choose_number_bins(numbers, is_integer, thresholds))

    def _set_bins(self, bins: NumberBins | NameBins) -> None:
        self.bins = bins
        self.counts = np.zeros((len(bins) + 1, len(OUTCOME_CLASSES)), np.int64)
        """The number of rows by bin and outcome. The last bin is for rows with no value."""

    def count(self, values: pl.Series, outcomes: NumpyArray | int = 0) -> None:
        """Add some rows. An outcome is an index of `OUTCOME_CLASSES`."""
        if isinstance(self.bins, NumberBins):
            numbers = as_numbers(values)
            bins = self.bins.assign(numbers)
            self.least = np.fmin.reduce(numbers, initial=self.least)
            self.greatest = np.fmax.reduce(numbers, initial=self.greatest)
        else:
            bins = self.bins.assign(values)
        cells = bins * len(OUTCOME_CLASSES) + outcomes
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)

    @property
    def rows_without_value(self) -> int:
        return int(self.counts[-1].sum())

    @property
    def bars(self) -> list[Bar]:
        if isinstance(self.bins, NameBins):
            return name_bars(self.bins, self.counts)
        return number_bars(self.bins, self.counts, self.least, self.greatest)


def sample_of(batches: Iterable[pl.Series], row_count: int) -> pl.Series:
    """Return about `SAMPLE_ROWS` of `row_count` texts, from all over them, with long ones cut short."""
    sample: list[str | None] = []
    start = 0
    for texts in batches:
        is_chosen = sampling_scores(start, len(texts)) <= SAMPLE_ROWS / row_count
        sample += texts.filter(is_chosen).str.slice(0, MAX_NAME_CHARS).to_list()
        start += len(texts)
    return pl.Series(sample, dtype=pl.String)
