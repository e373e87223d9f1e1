"""Makes one value for each row from those of its files, for a filter of media."""

import polars as pl

from dj_assets.fields.editing import to_json
from dj_assets.filters.images import ImageSize
from dj_assets.filters.media import NO_PROBLEM, PROBLEM, Combine, MediaFilter
from dj_assets.media.documents import MediaDocuments
from dj_assets.rules.bound_rule import BoundRule
from dj_assets.rules.measuring import compute_file_signals


def values_of_files(bound_filter: BoundRule, docs: MediaDocuments) -> pl.Series:
    """Return each row's value as JSON. It is null for a row without files, or with one that cannot be read.

    A filter that only tells whether files can be read gives true or false.
    """
    rule = bound_filter.rule
    assert isinstance(rule, MediaFilter)
    signals = compute_file_signals(bound_filter, docs)
    is_readable = pl.col(PROBLEM) == NO_PROBLEM
    values = signals.drop(PROBLEM) if rule.signal_types else signals.select(is_readable)
    if isinstance(rule, ImageSize) and rule.only:
        values = values.select(rule.only)
    row_count = len(docs.file_counts)
    rows = pl.Series("_row", docs.row_of_file)

    if rule.combine == "list":
        by_file = pl.DataFrame([rows, _as_json(values).alias("value")])
        by_row = by_file.group_by("_row").agg(value="[" + pl.col("value").str.join(",") + "]")
        new_values = by_row["value"]
    else:
        by_row = values.with_columns(rows).group_by("_row").agg(_combine(name, rule.combine) for name in values.columns)
        new_values = _as_json(by_row.drop("_row"))
    return pl.repeat("null", row_count, eager=True).scatter(by_row["_row"], new_values)


def _combine(signal: str, method: Combine) -> pl.Expr:
    values = pl.col(signal)
    combined: pl.Expr = getattr(values, method)()
    return pl.when(~values.has_nulls()).then(combined).alias(signal)


def _as_json(values: pl.DataFrame) -> pl.Series:
    if values.width == 1:
        return to_json(values.to_series())
    return to_json(values.to_struct()).set(values.to_series().is_null(), "null")
