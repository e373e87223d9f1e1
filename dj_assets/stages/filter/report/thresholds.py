"""Finds the thresholds of a filter's check: the values of its signal where keeping a row turns into dropping it.

A signal is a measurement that a filter takes of each row, and its check is the test of whether the row is kept. A
check is any Polars expression, and may be a user's own. So it is not analysed: it is evaluated on made-up values.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.panels.threshold import Threshold
from dj_assets.rules.bound_rule import BoundRule

MAX_THRESHOLDS = 4
"""A check with more thresholds than this is not a range of values, and none of its thresholds is drawn."""
POWERS_OF_TEN = 10.0 ** np.arange(-9, 16)
"""These are tried with both signs, to find a threshold that lies outside the sample's values."""
MAX_EXACT_INTEGER = 2**53
"""A float holds every integer up to this one exactly."""
SEARCH_PARTS = 256
"""Each round of the search cuts the interval that has the threshold into this many parts."""

Check = Callable[[NumpyArray], NumpyArray]
"""Returns whether a row with each of these values would be kept."""


def find_thresholds(bound_filter: BoundRule, signal: str, sample: pl.DataFrame, numbers: NumpyArray) -> list[Threshold]:
    """Return the thresholds of one signal's check, in ascending order.

    `sample` has all of the filter's signals for some rows, and `numbers` has the finite values of this signal in it.
    """
    check = _check_on_one_signal(bound_filter, signal, sample)
    settings = [value for value in bound_filter.rule.dump().values() if _is_number(value)]
    trial_values = np.concatenate([-POWERS_OF_TEN, [0], POWERS_OF_TEN, settings, numbers])
    if sample[signal].dtype.is_integer():
        trial_values = np.clip(trial_values, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER).astype(np.int64)
    trial_values = np.unique(trial_values)

    is_kept = check(trial_values)
    changes = np.flatnonzero(is_kept[1:] != is_kept[:-1])
    if len(changes) > MAX_THRESHOLDS:
        return []
    thresholds = []
    for index in changes:
        below, above = _search_between(check, trial_values[index : index + 2])
        thresholds.append(Threshold(below, above, keeps_above=bool(is_kept[index + 1])))
    return _without_natural_limits(thresholds, numbers)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)  # `isinstance` would also accept a bool.


def _check_on_one_signal(bound_filter: BoundRule, signal: str, sample: pl.DataFrame) -> Check:
    """Return the check as a function of its own signal, with the filter's other signals held constant."""
    expression = bound_filter.as_filter.checks()[signal]
    other_signals = {}
    for column in sample.drop(signal):
        # A flag is taken to exempt a row from the check, as `unspaced` does, so the flag is set to false.
        other_signals[column.name] = pl.lit(False) if column.dtype == pl.Boolean else pl.lit(column[:1]).first()

    def check(values: NumpyArray) -> NumpyArray:
        trial = pl.Series(signal, values)
        if sample[signal].dtype == pl.String:
            trial = trial.cast(pl.String)
        with bound_filter.locate_errors():
            signals = trial.to_frame().with_columns(**other_signals)
            return signals.with_columns(_kept=expression.fill_null(False))["_kept"].to_numpy()

    return check


def _search_between(check: Check, ends: NumpyArray) -> tuple[float, float]:
    """Return two neighbouring numbers that the check tells apart, given two distant ones with no zero between them.

    The search is over ordinals: integers that sort as the numbers do. A float's ordinal is its bits, with its sign.
    That takes at most eight rounds, even beside zero, where floats lie very close together.
    """
    is_float = ends.dtype.kind == "f"
    sign = -1 if ends[0] < 0 else 1

    def to_numbers(ordinals: list[int]) -> NumpyArray:
        integers = np.array(ordinals)
        return sign * np.abs(integers).view(np.float64) if is_float else integers

    end_ordinals = sign * np.abs(ends).view(np.int64) if is_float else ends
    low, high = end_ordinals.tolist()
    while high - low > 1:
        ordinals = [low + (high - low) * part // SEARCH_PARTS for part in range(SEARCH_PARTS + 1)]
        is_kept = check(to_numbers(ordinals))
        first_change = int(np.argmax(is_kept != is_kept[0]))
        low, high = ordinals[first_change - 1 : first_change + 1]
    below, above = to_numbers([low, high]).tolist()
    return below, above


def _without_natural_limits(thresholds: list[Threshold], numbers: NumpyArray) -> list[Threshold]:
    """Leave out a threshold at 0 or 1 that no value is past. Rules bound a share so where the recipe sets no limit."""
    conditions = [(threshold.sign, threshold.value) for threshold in thresholds]
    if conditions and conditions[0] == ("≥", 0) and numbers.min() >= 0:
        return thresholds[1:]
    if len(conditions) == 2 and conditions[1] == ("≤", 1) and numbers.max() <= 1:
        return thresholds[:1]
    return thresholds


def find_threshold_settings(bound_filter: BoundRule, signal: str) -> list[str]:
    """Return the recipe keys of the thresholds that a signal's check reads: those whose change alters the check."""
    rule = bound_filter.as_filter
    expression = rule.checks()[signal]
    keys = []
    for setting, field in type(rule).model_fields.items():
        value = getattr(rule, setting)
        if setting not in rule.thresholds() or not _is_number(value):
            continue
        with bound_filter.locate_errors():
            changed = rule.model_copy(update={setting: value + 1}).checks().get(signal)
        if changed is None or not changed.meta.eq(expression):
            keys.append(field.alias or setting)
    return keys
