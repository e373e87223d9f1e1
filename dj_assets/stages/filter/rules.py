"""What one cleaner or one filter does to a batch."""

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import Array
from dj_assets.filters import BatchCleaner, BatchFilter
from dj_assets.rows.chats import rewritten
from dj_assets.rows.schema import PAIR_COLUMNS
from dj_assets.rows.serialize import PAIR_TEXT
from dj_assets.settings import Mistake
from dj_assets.stages.filter.bound_rule import BoundRule
from dj_assets.text.documents import Documents


def clean(item: BoundRule, frame: pl.DataFrame) -> pl.DataFrame:
    def rewrite(given: pl.Series) -> pl.Series:
        assert isinstance(item.rule, BatchCleaner)
        with item.locate_errors():
            texts = item.rule.rewrite(given) if len(given) else given
            if texts.dtype != pl.String or len(texts) != len(given) or texts.null_count():
                raise Mistake("a cleaner has to give a text for every text, and this one did not.")
        return texts.alias(given.name)

    if PAIR_COLUMNS.issubset(frame.columns):
        return frame.with_columns(map(rewrite, frame["query", "response", "_passage"])).with_columns(text=PAIR_TEXT)
    if "_chat" not in frame.columns or not (is_chat := frame["_chat"] != "").any():
        return frame.with_columns(rewrite(frame["text"]))
    spoken, plain = is_chat.arg_true(), (~is_chat).arg_true()
    texts, chats = rewritten(frame["_chat"][spoken], rewrite)
    text = frame["text"].clone().scatter(spoken, texts).scatter(plain, rewrite(frame["text"][plain]))
    return frame.with_columns(text, frame["_chat"].clone().scatter(spoken, chats))


def measure(item: BoundRule, docs: Documents, alive: Array, stored: pl.DataFrame | None) -> pl.DataFrame:
    """A filter's signals. A costly one's are null where it has not looked yet, and NaN where it found no value."""
    assert isinstance(item.rule, BatchFilter)
    if not item.rule.costly:
        return _signals(item, docs) if stored is None else stored
    if stored is None:
        stored = pl.DataFrame(schema=dict.fromkeys(item.rule.checks(), pl.Float64)).clear(len(alive))
    wanted = np.flatnonzero(alive & stored.to_series().is_null().to_numpy())
    if not len(wanted):
        return stored
    found = _signals(item, Documents(docs.frame[wanted]))
    with item.locate_errors():
        values = found.select(stored.columns).cast(pl.Float64).fill_null(np.nan)
    return pl.DataFrame([column.clone().scatter(wanted, values[column.name]) for column in stored])


def _signals(item: BoundRule, docs: Documents) -> pl.DataFrame:
    with item.locate_errors():
        signals = pl.DataFrame(dict(item.measurer().signals(docs)))
        if signals.height != docs.frame.height:
            raise Mistake(f"it gave {signals.height:,} signals for {docs.frame.height:,} rows. Give one for each.")
        if odd := [name for name, kind in signals.schema.items() if not _is_plain(kind)]:
            raise Mistake(f'the signal "{odd[0]}" is of type {signals[odd[0]].dtype}. Give a number, text or a bool.')
    return signals


def _is_plain(kind: pl.DataType) -> bool:
    return kind.is_integer() or kind.is_float() or kind in (pl.String, pl.Boolean)


def decide(item: BoundRule, signals: pl.DataFrame) -> dict[str, Array]:
    """For each check, whether each row meets it. A signal with no value meets no bound."""
    assert isinstance(item.rule, BatchFilter)
    if any(column.dtype.is_float() and np.isnan(column.to_numpy()).any() for column in signals):
        signals = signals.fill_nan(None)  # Polars holds NaN to be the greatest number.
    with item.locate_errors():
        checks = item.rule.checks()
        if unknown := [name for name in checks if name not in signals.columns]:
            raise Mistake(f'the check "{unknown[0]}" is named for no signal. Give it the name of the one it reads.')
        met = list(map(signals.with_columns(**checks).get_column, checks))
        if any(column.dtype != pl.Boolean for column in met):
            raise Mistake("a check has to be true or false, such as a comparison.")
    return {column.name: (column.fill_null(False) if column.has_nulls() else column).to_numpy() for column in met}


def as_json_values(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric() and np.isfinite(values.to_numpy()).all():
        return values.cast(pl.String)
    return values.to_frame("v").to_struct().struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
