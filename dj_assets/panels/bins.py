"""Chooses the bins of a histogram from a sample of the values, and then puts any value into its bin.

`NumberBins` and `NameBins` both number their bins from 0, and give the next index, `len(bins)`, to a missing value. A
*threshold* is a value at which a filter goes from keeping rows to dropping them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.threshold import Threshold

TARGET_BINS = 40
MIN_BINS = 8
MAX_NAMES = 8
"""How many of the commonest values get a bin of their own in `NameBins`."""
MAX_NAME_CHARS = 200
OUTLIER_SHARE = 0.002
"""This share of the values at each end may lie beyond the axis."""
NEAR_THRESHOLD_RANGES = 4
"""A threshold is near the values if its distance from them is at most this many times their range."""
LOG_SCALE_SKEW = 10
"""The axis may be logarithmic only if its end is more than this many times the median."""
LOG_SCALE_MARGIN = 1.2
"""A logarithmic axis goes on by this factor at each end."""
MAX_MAGNITUDE = 1e100
"""An axis ends here, since arithmetic on far larger values would overflow."""
LINEAR_TICKS = 5
MAX_LOG_TICKS = 7
ROUNDING_ERROR = 1e-9


def as_numbers(values: pl.Series) -> NumpyArray:
    """Return the values as floats, with NaN for any that is missing or does not read as a number."""
    if values.dtype == pl.String:
        values = values.str.strip_chars()
    return values.cast(pl.Float64, strict=False).to_numpy()


@dataclass(frozen=True)
class NumberBins:
    """Bin n has the values from `edges[n]` up to the next edge. The first and the last also take all beyond them."""

    edges: NumpyArray
    is_integer: bool
    log_shift: float | None = None
    """None for a linear axis. A logarithmic axis shows the logarithm of the value plus this, so that 0 can be on it."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    def assign(self, numbers: NumpyArray) -> NumpyArray:
        """Return the index of each number's bin."""
        inner_edges = self.edges[1:-1]
        return np.where(np.isnan(numbers), len(self), np.searchsorted(inner_edges, numbers, "right"))

    def last_value(self, upper_edge: float) -> float:
        """Return the greatest value in a bin that ends at this edge. For floats, the edge is close enough."""
        return upper_edge - 1 if self.is_integer else upper_edge

    def position(self, value: float) -> float:
        """Return where a value is on the axis, from 0 at its left to 1 at its right."""
        left = self._scale(self.edges[0])
        right = self._scale(self.edges[-1])
        return float((self._scale(value) - left) / (right - left))

    def _scale(self, value: float) -> float:
        if self.log_shift is None:
            return value
        return math.log(max(value + self.log_shift, 1e-300))  # Zero has no logarithm.

    def ticks(self) -> list[tuple[float, float]]:
        """Return the position and the value of some round numbers, to label the axis with."""
        low = self.edges[0]
        high = self.last_value(self.edges[-1])
        values = _linear_ticks(low, high, self.is_integer) if self.log_shift is None else _log_ticks(low, high)
        if not self.is_integer:
            return [(self.position(value), value) for value in values]
        # An integer takes up the axis as far as the next one, so its label goes in the middle of that stretch.
        return [((self.position(value) + self.position(value + 1)) / 2, value) for value in values]


def _linear_ticks(low: float, high: float, is_integer: bool) -> list[float]:
    step = _round_step((high - low) / LINEAR_TICKS, is_integer)
    first = math.ceil(low / step)
    last = math.floor(high / step + ROUNDING_ERROR)
    return [round(multiple * step, 12) for multiple in range(first, last + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """Return powers of ten. A short axis also gets 3, 30 and so on, and a long one skips some powers."""
    exponents = range(math.floor(math.log10(low or 1)), math.ceil(math.log10(high)) + 1)
    factors = (1, 3) if len(exponents) < 5 else (1,)
    values = []
    for exponent in exponents:
        values += [factor * 10.0**exponent for factor in factors]
    on_axis = [value for value in values if low <= value <= high]
    stride = len(exponents) // MAX_LOG_TICKS + 1
    return on_axis[::stride]


def choose_number_bins(sample: NumpyArray, is_integer: bool, thresholds: Sequence[Threshold] = ()) -> NumberBins:
    """Return bins for values like the sample's. No bin spans a threshold.

    The sample must not be empty, and its values must be finite.
    """
    sample = sample.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    low, median, high = np.quantile(sample, [OUTLIER_SHARE, 0.5, 1 - OUTLIER_SHARE], method="nearest").tolist()
    shown_thresholds = _thresholds_to_show(thresholds, low, high)
    for threshold in shown_thresholds:
        low = min(low, threshold.below if is_integer else threshold.value)
        high = max(high, threshold.above)

    is_skewed = high - low > TARGET_BINS and high > LOG_SCALE_SKEW * median > 0
    fits_log_scale = low > 0 or (is_integer and low == 0)
    if is_skewed and fits_log_scale:
        log_shift = 1 if low == 0 else 0
        edges = _log_edges(low, high, is_integer, log_shift)
    else:
        log_shift = None
        edges = _linear_edges(low, high, is_integer, shown_thresholds)
    return NumberBins(_move_edges_to_thresholds(edges, thresholds), is_integer, log_shift)


def _thresholds_to_show(thresholds: Sequence[Threshold], low: float, high: float) -> Sequence[Threshold]:
    """Return the thresholds near the values, or all if none is near. A far one would squeeze the values together."""
    reach = NEAR_THRESHOLD_RANGES * (high - low)
    near = [threshold for threshold in thresholds if low - reach <= threshold.value <= high + reach]
    return near or thresholds


def _log_edges(low: float, high: float, is_integer: bool, log_shift: int) -> NumpyArray:
    start = low / LOG_SCALE_MARGIN if low else 1
    edges: NumpyArray = np.geomspace(start, high * LOG_SCALE_MARGIN, TARGET_BINS + 1) - log_shift
    return np.unique(edges.round()) if is_integer else edges


def _linear_edges(low: float, high: float, is_integer: bool, thresholds: Sequence[Threshold]) -> NumpyArray:
    """Return edges at round steps from the first threshold, or from 0. Each threshold has a bin on both sides."""
    span = high - low
    is_one_value = span <= ROUNDING_ERROR * max(abs(high), 1e-100)
    if is_one_value:
        span = max(abs(high), 1)
    step = _round_step(span / TARGET_BINS, is_integer)

    origin: float = 0
    if thresholds:
        origin = thresholds[0].above if is_integer else thresholds[0].value
    first = math.floor((low - origin) / step)
    if thresholds:
        first = min(first, -1)
    last = math.floor((high - origin) / step + ROUNDING_ERROR) + 1
    last = max(last, first + MIN_BINS)

    decimals = 9 - math.floor(math.log10(step))  # Rounding there removes only the error of the arithmetic.
    edges = np.array([round(origin + multiple * step, decimals) for multiple in range(first, last + 1)], np.float64)
    if low >= 0 and origin >= 0 and edges[0] < 0 < edges[1]:
        edges[0] = 0
    return edges


def _move_edges_to_thresholds(edges: NumpyArray, thresholds: Sequence[Threshold]) -> NumpyArray:
    """Put an edge at each threshold on the axis, in place of the nearest edge unless that is an end of the axis."""
    new_edges = [threshold.above for threshold in thresholds if edges[0] < threshold.above < edges[-1]]
    nearest = {int(np.abs(edges - new_edge).argmin()) for new_edge in new_edges}
    replaced = nearest - {0, len(edges) - 1}
    return np.union1d(np.delete(edges, list(replaced)), new_edges)


def _round_step(ideal_step: float, is_integer: bool) -> float:
    """Return the least round number, such as 0.2 or 50, that is no more than a fifth below `ideal_step`."""
    power = 10.0 ** math.floor(math.log10(ideal_step or 1))
    round_steps = [factor * power for factor in (1, 2, 2.5, 5, 10)]
    step = next(step for step in round_steps if step >= ideal_step * 0.8)
    return max(math.floor(step), 1) if is_integer else step


@dataclass(frozen=True)
class NameBins:
    """A bin for each of the most common values, as text, and a last one for all other values."""

    names: list[str]

    def __len__(self) -> int:
        return len(self.names) + 1

    def assign(self, values: pl.Series) -> NumpyArray:
        """Return the index of each value's bin."""
        names = _as_names(values)
        bin_of_other_values = len(self.names)
        bins = np.where(names.is_null().to_numpy(), len(self), bin_of_other_values)
        for index, name in enumerate(self.names):
            bins[names.eq_missing(name).to_numpy()] = index
        return bins


def choose_name_bins(sample: pl.Series) -> NameBins:
    counts = _as_names(sample).drop_nulls().alias("name").value_counts()
    commonest = counts.sort(["count", "name"], descending=[True, False]).head(MAX_NAMES)
    return NameBins(commonest["name"].to_list())


def _as_names(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        values = values.fill_nan(None)
    return values.cast(pl.String).str.slice(0, MAX_NAME_CHARS)
