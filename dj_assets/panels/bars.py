"""Turns the counts in a histogram's bins into the bars that the template draws."""

import math
from dataclasses import dataclass

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.bins import NameBins, NumberBins
from dj_assets.panels.wording import number

OUTCOME_CLASSES = ("kept", "other", "too", "alone")
"""The CSS class of each outcome of a row, in the order of the columns of the counts.

Under a filter, a row is kept, fails only other checks than the chart's, fails this one too, or fails this one
alone. Other steps use the first for a row that they kept, and the last for one that they set aside.
"""
MIN_HEIGHT = 0.025
"""The least height of a bar, as a share of the tallest. With this, one row among millions still shows."""


@dataclass(frozen=True)
class Bar:
    label: str
    counts: dict[str, int]
    """How many rows it has, by the CSS class of their outcome."""
    size: float
    """Its length, as a share of the longest bar's."""
    start: float = 0
    end: float = 1
    """Where it starts and ends on an axis of numbers, as shares of the axis."""

    @property
    def rows(self) -> int:
        return sum(self.counts.values())


def name_bars(bins: NameBins, counts: NumpyArray) -> list[Bar]:
    """Return a bar for each bin that has rows. `counts` has an entry for each bin, and then one for missing values."""
    labels = [*bins.names, "other values", "no value"]
    totals = counts.sum(axis=1).tolist()
    bars = []
    for index, label in enumerate(labels):
        if totals[index]:
            bars.append(Bar(label, _by_outcome(counts[index]), totals[index] / max(totals)))
    return bars


def number_bars(bins: NumberBins, counts: NumpyArray, least: float, greatest: float) -> list[Bar]:
    """Like `name_bars`, for values from `least` to `greatest`. Missing values get no bar."""
    totals = counts[: len(bins)].sum(axis=1).tolist()
    bars = []
    for index, total in enumerate(totals):
        if total == 0:
            continue
        # Heights go by the square root, or one tall bar would flatten the tails.
        height = max(math.sqrt(total / max(totals)), MIN_HEIGHT)
        label = _range_label(bins, index, least, greatest)
        start = bins.position(bins.edges[index])
        end = bins.position(bins.edges[index + 1])
        bars.append(Bar(label, _by_outcome(counts[index]), height, start, end))
    return bars


def _by_outcome(bin_counts: NumpyArray) -> dict[str, int]:
    return dict(zip(OUTCOME_CLASSES, bin_counts.tolist(), strict=True))


def _range_label(bins: NumberBins, index: int, least: float, greatest: float) -> str:
    """Name the values in a bin. The first and the last bin also hold all values beyond the axis."""
    is_first = index == 0
    is_last = index == len(bins) - 1
    low = least if is_first else max(bins.edges[index], least)
    high = greatest if is_last else min(bins.last_value(bins.edges[index + 1]), greatest)
    # The edge just past a threshold at 0 is the smallest of all floats, which should read as 0.
    low = round(float(low), 300)
    high = round(float(high), 300)
    return number(low) if low == high else f"{number(low)} to {number(high)}"
