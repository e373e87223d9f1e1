"""The shapes of the charts, in shares of their width and height."""

import math
from dataclasses import dataclass

from dj_assets.report.bins import Names, Ranges
from dj_assets.report.coverage import Curve
from dj_assets.report.signals import Signal
from dj_assets.report.wording import number

FATE_NAMES = ("kept", "other", "too", "alone")
LEAST_HEIGHT = 0.025
"""So that one row among millions still shows."""


@dataclass(frozen=True)
class Bar:
    label: str
    counts: dict[str, int]
    """By fate."""
    size: float
    start: float = 0
    end: float = 1

    @property
    def rows(self) -> int:
        return sum(self.counts.values())


def bars(signal: Signal) -> list[Bar]:
    """Those that have rows. A histogram's heights go by the square root, or one tall bar would flatten the tails."""
    counts = [dict(zip(FATE_NAMES, row, strict=True)) for row in signal.counts.tolist()]
    totals, bins = signal.counts.sum(axis=1).tolist(), signal.bins
    if isinstance(bins, Names):
        labels = [*bins.names, "other values", "no value"]
        return [Bar(label, counts[n], totals[n] / max(totals)) for n, label in enumerate(labels) if totals[n]]
    tallest, places = max(totals[:-1]), list(map(bins.place, bins.edges))
    return [
        Bar(_range(signal, bins, n), counts[n], max(math.sqrt(totals[n] / tallest), LEAST_HEIGHT), *places[n : n + 2])
        for n in range(len(bins))
        if totals[n]
    ]


def _range(signal: Signal, bins: Ranges, bar: int) -> str:
    low, high = float(bins.edges[bar]), float(bins.edges[bar + 1]) - bins.is_whole
    low = signal.least if bar == 0 else max(low, signal.least)
    high = signal.greatest if bar == len(bins) - 1 else min(high, signal.greatest)
    low, high = (round(float(end), 300) for end in (low, high))  # Past a bound at 0 is the least of all floats.
    return number(low) if low == high else f"{number(low)} to {number(high)}"


def curve_points(curve: Curve) -> list[tuple[float, float]]:
    """Across, the number of ids on a logarithmic scale. Up, the share that they cover."""
    if (most := curve[-1][0]) == 1:
        return [(0, curve[-1][1]), (1, curve[-1][1])]
    return [(math.log(ids) / math.log(most), share) for ids, share in curve]


def curve_ticks(curve: Curve) -> list[tuple[float, int]]:
    most = max(curve[-1][0], 2)
    return [(math.log(10**power) / math.log(most), 10**power) for power in range(len(str(most)))]


def ids_for(curve: Curve, share: float) -> int | None:
    """The first point of the curve that covers this share of what all ids cover."""
    return next((ids for ids, covered in curve if covered >= share * curve[-1][1]), None)
