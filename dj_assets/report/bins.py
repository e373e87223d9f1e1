"""The bars of a histogram. A sample chooses them, and then every row is counted into one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array
from dj_assets.report.thresholds import Bound

BARS, FEWEST_BARS = 40, 8
MOST_NAMES = 8
NAME_CHARS = 200
TAIL = 0.002
"""The share of the values at each end that may not stretch the axis."""


def as_numbers(values: pl.Series) -> Array:
    """NaN for what is no number."""
    if values.dtype == pl.String:
        values = values.str.strip_chars()
    return values.cast(pl.Float64, strict=False).to_numpy()


@dataclass(frozen=True)
class Ranges:
    """Bar n has the values from `edges[n]` up to the next edge. The first and the last also take all beyond them."""

    edges: Array
    is_whole: bool
    shift: float | None = None
    """With one, the axis is the logarithm of the value plus this."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    def index(self, numbers: Array) -> Array:
        """`len(self)` stands for no value."""
        return np.where(np.isnan(numbers), len(self), np.searchsorted(self.edges[1:-1], numbers, "right"))

    def place(self, value: float) -> float:
        """From 0 at the left of the axis to 1 at its right."""
        points = (self.edges[0], value, self.edges[-1])
        low, at, high = points if self.shift is None else (math.log(max(n + self.shift, 1e-300)) for n in points)
        return float((at - low) / (high - low))

    def ticks(self) -> list[tuple[float, float]]:
        """Round values, each after its place."""
        low, high = self.edges[0], self.edges[-1] - self.is_whole
        if self.shift is None:
            step = _round_step((high - low) / 5, self.is_whole)
            values = [round(n * step, 12) for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        else:
            powers = range(math.floor(math.log10(low or 1)), math.ceil(math.log10(high)) + 1)
            values = [factor * 10.0**power for power in powers for factor in ((1, 3) if len(powers) < 5 else (1,))]
            values = [value for value in values if low <= value <= high][:: len(powers) // 7 + 1]
        return [((self.place(value) + self.place(value + self.is_whole)) / 2, value) for value in values]


def ranges_for(sample: Array, is_whole: bool, bounds: Sequence[Bound] = ()) -> Ranges:
    """Each bound is an edge, so that no bar lies across one. `sample` has finite values, and at least one."""
    low, middle, high = np.quantile(sample, [TAIL, 0.5, 1 - TAIL], method="nearest").tolist()
    # A bound far from the values is left off the axis, where it would squeeze them, if there is a near one to draw.
    reach = 4 * (high - low)
    drawn = [bound for bound in bounds if low - reach <= bound.value <= high + reach] or bounds
    low = min([low, *(bound.below if is_whole else bound.value for bound in drawn)])
    high = max([high, *(bound.above for bound in drawn)])
    if high - low > BARS and high > 10 * middle > 0 and (low > 0 or (is_whole and low == 0)):
        shift: int | None = int(low == 0)
        edges = np.geomspace(low / 1.2 or 1, high * 1.2, BARS + 1) - (low == 0)
        edges = np.unique(edges.round()) if is_whole else edges
    else:
        shift, edges = None, _even_edges(low, high, is_whole, drawn)
    cuts = [bound.above for bound in bounds if edges[0] < bound.above < edges[-1]]
    nearest = {int(np.abs(edges - cut).argmin()) for cut in cuts} - {0, len(edges) - 1}
    return Ranges(np.union1d(np.delete(edges, list(nearest)), cuts), is_whole, shift)


def _even_edges(low: float, high: float, is_whole: bool, bounds: Sequence[Bound]) -> Array:
    """At round steps from the first bound, with a bar on each side of every bound."""
    span = high - low if high - low > 1e-9 * max(abs(high), 1e-100) else max(abs(high), 1)
    step = _round_step(span / BARS, is_whole)
    origin = 0 if not bounds else bounds[0].above if is_whole else bounds[0].value
    first, last = math.floor((low - origin) / step), math.floor((high - origin) / step + 1e-9) + 1
    first = min(first, -1) if bounds else first
    last = max(last, first + FEWEST_BARS)
    digits = 9 - math.floor(math.log10(step))
    edges = np.array([round(origin + n * step, digits) for n in range(first, last + 1)], np.float64)
    if low >= 0 and edges[0] < 0 < edges[1] and origin >= 0:
        edges[0] = 0
    return edges


def _round_step(least: float, is_whole: bool) -> float:
    power = 10.0 ** math.floor(math.log10(least or 1))
    step = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= least * 0.8)
    return max(math.floor(step), 1) if is_whole else step


@dataclass(frozen=True)
class Names:
    """A bar for each of the most common values, and one for all others."""

    names: list[str]

    @classmethod
    def of(cls, sample: pl.Series) -> "Names":
        counts = _as_names(sample).drop_nulls().alias("name").value_counts()
        return cls(counts.sort(["count", "name"], descending=[True, False])["name"].head(MOST_NAMES).to_list())

    def __len__(self) -> int:
        return len(self.names) + 1

    def index(self, values: pl.Series) -> Array:
        """`len(self)` stands for no value."""
        names = _as_names(values)
        found = np.where(names.is_null().to_numpy(), len(self), len(self.names))
        for number, name in enumerate(self.names):
            found[names.eq_missing(name).to_numpy()] = number
        return found


def _as_names(values: pl.Series) -> pl.Series:
    return (values.fill_nan(None) if values.dtype.is_float() else values).cast(pl.String).str.slice(0, NAME_CHARS)
