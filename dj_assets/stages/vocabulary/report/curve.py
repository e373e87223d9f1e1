"""The curve that shows how much of the data the first ids of a vocabulary cover."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class CurvePoint(NamedTuple):
    ids: int
    """How many of the first ids are counted."""
    share: float
    """The share of the data that so many ids cover."""


@dataclass(frozen=True)
class CoverageCurve:
    """It is drawn with the number of ids on a logarithmic axis. A position on that axis goes from 0 to 1."""

    points: list[CurvePoint]
    """At least one, with the number of ids rising."""

    def coordinates(self) -> list[tuple[float, float]]:
        """Return the position and the share of each point. The curve of a single id is a level line."""
        last = self.points[-1]
        if last.ids == 1:
            return [(0, last.share), (1, last.share)]
        return [(math.log(point.ids) / math.log(last.ids), point.share) for point in self.points]

    def ticks(self) -> list[tuple[float, int]]:
        """Return the position and the value of each power of ten on the axis."""
        most_ids = max(self.points[-1].ids, 2)
        powers_of_ten = [10**exponent for exponent in range(len(str(most_ids)))]
        return [(math.log(ids) / math.log(most_ids), ids) for ids in powers_of_ten]

    def ids_to_cover(self, share: float) -> int:
        """Return the number of ids at the first point that covers this share of what all ids cover."""
        target_share = share * self.points[-1].share
        return next(point.ids for point in self.points if point.share >= target_share)
