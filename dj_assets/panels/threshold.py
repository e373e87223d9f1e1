"""A point on a histogram's axis where rows go from being kept to being dropped, or the other way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Threshold:
    """Two neighbouring integers or floats. A row with one of these values is kept, and a row with the other is not."""

    below: float
    above: float
    keeps_above: bool

    @property
    def _kept_value(self) -> float:
        return self.above if self.keeps_above else self.below

    @property
    def value(self) -> float:
        """The bound that the user most likely wrote: the integer that is kept, or the float with fewer digits."""
        if isinstance(self.above, int):
            return self._kept_value
        if 0 in (self.below, self.above):
            return 0.0
        return min(self.below, self.above, key=lambda number: len(repr(number)))

    @property
    def sign(self) -> str:
        """How the values that are kept compare with `value`."""
        if self.value == self._kept_value:
            return "≥" if self.keeps_above else "≤"
        return ">" if self.keeps_above else "<"
