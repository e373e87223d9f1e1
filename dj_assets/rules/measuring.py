"""Applies one filter to a batch of rows, and makes sure that what it gives back is usable.

A filter first measures signals, which are named columns with a value for each row. Its checks then decide from the
signals alone which rows are kept. Each check has the name of the signal that it is about.

A filter that is aimed at a role has a list of signals for each row, and a row passes a check if all its turns do. So
has a filter of media, with an item for each file.
"""

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.filters.media import needs_only_one_file
from dj_assets.media.documents import MediaDocuments
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.calling import call_signals
from dj_assets.rules.turn_signals import TurnDocuments, as_lists, flatten, is_by_turn
from dj_assets.settings import RecipeError
from dj_assets.text.documents import Documents


def measure(bound_filter: BoundRule, docs: Documents, is_kept: NumpyArray, stored: pl.DataFrame | None) -> pl.DataFrame:
    """Return a filter's signals for the documents, measuring only what the `stored` signals lack.

    A costly filter, such as one that runs a model, measures only the rows that `is_kept` marks as not yet dropped. Its
    signals are null for a row that it has never measured, and NaN for a row in which it found no value.
    """
    rule = bound_filter.as_filter
    if isinstance(docs, TurnDocuments):
        return _measure_turns(bound_filter, docs, is_kept, stored)
    if isinstance(docs, MediaDocuments):
        return _measure_files(bound_filter, docs, is_kept, stored)
    if not rule.costly:
        return compute_signals(bound_filter, docs) if stored is None else stored

    if stored is None:
        stored = pl.DataFrame(schema=dict.fromkeys(rule.checks(), pl.Float64)).clear(len(is_kept))
    positions = np.flatnonzero(is_kept & ~was_measured(stored))
    if len(positions) == 0:
        return stored
    new_signals = compute_signals(bound_filter, Documents(docs.frame[positions]))
    with bound_filter.locate_errors():
        new_signals = new_signals.select(stored.columns).cast(pl.Float64).fill_null(np.nan)
    return pl.DataFrame([column.clone().scatter(positions, new_signals[column.name]) for column in stored])


def _measure_turns(
    bound_filter: BoundRule, docs: TurnDocuments, is_kept: NumpyArray, stored: pl.DataFrame | None
) -> pl.DataFrame:
    if not bound_filter.as_filter.costly:
        if stored is not None:
            return stored
        if docs.frame.is_empty():  # Only measuring something tells the names and the types of the signals.
            return as_lists(compute_signals(bound_filter, docs.one_empty_text()).clear(), docs.text_counts)
        return as_lists(compute_signals(bound_filter, docs.flat), docs.text_counts)

    if stored is None:
        stored = pl.DataFrame(schema=dict.fromkeys(bound_filter.as_filter.checks(), pl.List(pl.Float64)))
        stored = stored.clear(len(is_kept))
    is_new = is_kept & ~was_measured(stored)
    new_signals = as_lists(measure(bound_filter, docs.flat, is_new[docs.row_of_text], None), docs.text_counts)
    return pl.DataFrame([column.zip_with(pl.Series(is_new), stored[column.name]) for column in new_signals])


def _measure_files(
    bound_filter: BoundRule, docs: MediaDocuments, is_kept: NumpyArray, stored: pl.DataFrame | None
) -> pl.DataFrame:
    is_new = is_kept if bound_filter.as_filter.costly else np.ones(len(is_kept), bool)
    if stored is not None:
        is_new = is_new & ~was_measured(stored)
        if not is_new.any():
            return stored
    new_docs = docs.with_files_of(is_new)
    new_signals = as_lists(compute_file_signals(bound_filter, new_docs), new_docs.file_counts)
    if is_new.all():
        return new_signals
    if stored is None:
        stored = new_signals.clear(len(is_kept))
    return pl.DataFrame([column.zip_with(pl.Series(is_new), stored[column.name]) for column in new_signals])


def compute_file_signals(bound_filter: BoundRule, docs: MediaDocuments) -> pl.DataFrame:
    """Return the signals of each file. A model is not loaded for rows that have none."""
    with bound_filter.locate_errors():
        rule = bound_filter.prepared_filter() if docs.files else bound_filter.as_filter
        return pl.DataFrame(dict(rule.signals(docs)))


def was_measured(costly_signals: pl.DataFrame) -> NumpyArray:
    """Return whether a costly filter has measured each row, given its signals."""
    return costly_signals.to_series().is_not_null().to_numpy()


def compute_signals(bound_filter: BoundRule, docs: Documents) -> pl.DataFrame:
    with bound_filter.locate_errors():
        signals = call_signals(bound_filter, docs)
        if signals.height != docs.frame.height:
            raise RecipeError(f"it gave {signals.height:,} signals for {docs.frame.height:,} rows. Give one for each.")
        for name, dtype in signals.schema.items():
            if not (dtype.is_integer() or dtype.is_float() or dtype in (pl.String, pl.Boolean)):
                raise RecipeError(f'the signal "{name}" is of type {dtype}. Give a number, text or a bool.')
    return signals


def decide(bound_filter: BoundRule, signals: pl.DataFrame) -> dict[str, NumpyArray]:
    """Return, for each of a filter's checks, whether each row passes it. A missing value or NaN fails a comparison."""
    if is_by_turn(signals):
        turn_signals, rows = flatten(signals)
        outcomes = decide(bound_filter, turn_signals)
        if needs_only_one_file(bound_filter.rule):
            outcomes = _excusing_all_but_one(outcomes, rows)
        return {name: np.bincount(rows[~passes], minlength=signals.height) == 0 for name, passes in outcomes.items()}
    if _has_nan(signals):
        signals = signals.fill_nan(None)  # Polars holds NaN to be the greatest number.
    with bound_filter.locate_errors():
        checks = bound_filter.checks
        for name in checks:
            if name not in signals.columns:
                raise RecipeError(f'the check "{name}" is named for no signal. Give it the name of the one it reads.')
        evaluated = signals.with_columns(**checks)
        columns = [evaluated[name] for name in checks]
        if any(column.dtype != pl.Boolean for column in columns):
            raise RecipeError("a check has to be true or false, such as a comparison.")
    return {column.name: _as_mask(column) for column in columns}


def _excusing_all_but_one(outcomes: dict[str, NumpyArray], rows: NumpyArray) -> dict[str, NumpyArray]:
    """Let a row's files pass if one of them passes every check. Otherwise only its first file counts."""
    passes_all = np.logical_and.reduce(list(outcomes.values()))
    is_excused = np.isin(rows, rows[passes_all]) | (np.diff(rows, prepend=-1) == 0)
    return {name: passes | is_excused for name, passes in outcomes.items()}


def first_failures(bound_filter: BoundRule, signals: pl.DataFrame, check: str) -> tuple[pl.Series, NumpyArray]:
    """Given the signals of rows that fail a check, return each one's first failing value, and its index in the row."""
    turn_signals, rows = flatten(signals)
    failing = np.flatnonzero(~decide(bound_filter, turn_signals)[check])
    failing_rows, firsts = np.unique(rows[failing], return_index=True)
    return turn_signals[check][failing[firsts]], failing[firsts] - np.searchsorted(rows, failing_rows)


def _has_nan(signals: pl.DataFrame) -> bool:
    return any(column.dtype.is_float() and np.isnan(column.to_numpy()).any() for column in signals.get_columns())


def _as_mask(outcome: pl.Series) -> NumpyArray:
    if outcome.has_nulls():
        outcome = outcome.fill_null(False)
    return outcome.to_numpy()
