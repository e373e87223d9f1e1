"""Chooses the value that stands for a row in the chart of a filter that measures several turns or files of it."""

import numpy as np
import polars as pl

from dj_assets.filters.media import needs_only_one_file
from dj_assets.panels.bins import as_numbers
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import decide
from dj_assets.rules.turn_signals import flatten
from dj_assets.stages.filter.report.signals import SignalChart


def weakest_turns(bound_filter: BoundRule, signals: pl.DataFrame, chart: SignalChart) -> pl.Series:
    """Return the value of each row's turn that fails the chart's check by most, or else passes it by least.

    That is the turn that decides the row when the threshold moves. Without a threshold, it is the first turn that
    fails, or else the first of all. A row without turns has null. If one file is enough to keep a row, it is the
    strongest that decides.
    """
    turn_signals, rows = flatten(signals)
    values = turn_signals[chart.name]
    passes = decide(bound_filter, turn_signals)[chart.name] if chart.has_check else np.ones(len(rows), bool)
    distances = np.zeros(len(rows))
    if chart.thresholds:
        numbers = as_numbers(values)
        distances = np.min([np.abs(numbers - threshold.value) for threshold in chart.thresholds], axis=0)
    order = -1 if needs_only_one_file(bound_filter.rule) else 1
    weakest_first = np.lexsort([order * np.where(passes, distances, -distances), order * passes, rows])
    rows_with_turns, firsts = np.unique(rows[weakest_first], return_index=True)
    positions = pl.Series(dtype=pl.Int64).clear(signals.height).scatter(rows_with_turns, weakest_first[firsts])
    return values.gather(positions)
