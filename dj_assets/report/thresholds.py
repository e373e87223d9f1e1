"""Where a check changes its mind. A check is any expression, a user's too, so this is found by trying values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array
from dj_assets.filters import BatchFilter
from dj_assets.stages.filter.bound_rule import BoundRule

MOST_BOUNDS = 4
POWERS = 10.0 ** np.arange(-9, 16)


@dataclass(frozen=True)
class Bound:
    """Two neighbouring numbers, of which the check keeps one."""

    below: float
    above: float
    keeps_above: bool

    @property
    def _kept(self) -> float:
        return self.above if self.keeps_above else self.below

    @property
    def value(self) -> float:
        """As it was written: the shorter of two floats, or the whole number that is kept."""
        if isinstance(self.above, int):
            return self._kept
        return 0.0 if 0 in (self.below, self.above) else min(self.below, self.above, key=lambda n: len(repr(n)))

    @property
    def sign(self) -> str:
        return ("<>", "≤≥")[self.value == self._kept][self.keeps_above]


def find_bounds(item: BoundRule, name: str, like: pl.DataFrame, sample: Array) -> list[Bound]:
    """In order. `like` has the filter's signals for some row, and `sample` has values of this one."""
    assert isinstance(item.rule, BatchFilter)
    check, is_whole = item.rule.checks()[name], like[name].dtype.is_integer()
    # A flag beside the signal is taken for an exemption, as `unspaced` is.
    others = {
        column.name: pl.lit(False) if column.dtype == pl.Boolean else pl.lit(column[:1]).first() for column in like
    }

    def keeps(values: Array) -> Array:
        tried = pl.Series(name, values).cast(pl.String) if like[name].dtype == pl.String else pl.Series(name, values)
        with item.locate_errors():
            frame = tried.to_frame().with_columns(**{other: to for other, to in others.items() if other != name})
            return frame.with_columns(_met=check.fill_null(False))["_met"].to_numpy()

    given = [value for value in item.rule.dump().values() if type(value) in (int, float)]
    tried = np.concatenate([-POWERS, [0], POWERS, given, sample])
    tried = np.unique(np.clip(tried, -(2**53), 2**53).astype(np.int64) if is_whole else tried)
    kept = keeps(tried)
    changes = np.flatnonzero(kept[1:] != kept[:-1])
    if len(changes) > MOST_BOUNDS:
        return []
    bounds = [Bound(*_narrow(keeps, tried[at : at + 2]), bool(kept[at + 1])) for at in changes]
    return _telling(bounds, sample)


def _narrow(keeps: Callable[[Array], Array], ends: Array) -> tuple[float, float]:
    """Floats are cut as the integers that sort as they do, so that this ends in a few rounds even beside zero."""
    is_float, sign = ends.dtype.kind == "f", -1 if ends[0] < 0 else 1
    low, high = (sign * np.abs(ends).view(np.int64) if is_float else ends).tolist()

    def numbers(codes: list[int]) -> Array:
        return sign * np.abs(np.array(codes)).view(np.float64) if is_float else np.array(codes)

    while high - low > 1:
        codes = [low + (high - low) * part // 256 for part in range(257)]
        kept = keeps(numbers(codes))
        at = int(np.argmax(kept != kept[0]))
        low, high = codes[at - 1 : at + 1]
    below, above = numbers([low, high]).tolist()
    return below, above


def _telling(bounds: list[Bound], sample: Array) -> list[Bound]:
    """Rules give a share's natural ends, 0 and 1, as bounds. They say nothing, unless a value is past them."""
    if bounds and (bounds[0].sign, bounds[0].value) == ("≥", 0) and sample.min() >= 0:
        return bounds[1:]
    if len(bounds) == 2 and (bounds[1].sign, bounds[1].value) == ("≤", 1) and sample.max() <= 1:
        return bounds[:1]
    return bounds


def settings_behind(item: BoundRule, name: str) -> list[str]:
    """The thresholds that a check reads: those without which it cannot be built the same."""
    rule, found = item.rule, []
    assert isinstance(rule, BatchFilter)
    check = rule.checks()[name]
    for setting, field in type(rule).model_fields.items():
        value = getattr(rule, setting)
        if setting in rule.thresholds() and type(value) in (int, float):
            with item.locate_errors():
                moved = rule.model_copy(update={setting: value + 1}).checks().get(name)
            if moved is None or not moved.meta.eq(check):
                found.append(field.alias or setting)
    return found
