"""Turns a field's values into what rows are ranked by."""

import polars as pl

ISO_TIME = (
    r"^(?<year>\d{4})-?(?<month>\d\d)(?:-?(?<day>\d\d)"
    r"(?:[T ](?<hour>\d\d):?(?<minute>\d\d)(?::?(?<second>\d\d(?:\.\d+)?))?)?)?"
    r"(?: ?(?:Z|UTC|(?<zone>[+-]\d\d(?::?\d\d)?)))?$"
)
MAX_EXACT_INTEGER = 2**53
"""A float cannot hold every integer from this one on."""


def sort_values(values: pl.Series) -> pl.DataFrame:
    """Return each value as a float, `number`, with the `remainder` that a large integer loses by being one.

    `number` is null where a value is no number, boolean or ISO 8601 time. A time becomes seconds since 1970, and counts
    as UTC unless it has an offset.
    """
    frame = values.str.strip_chars().to_frame("text")
    text = pl.col("text")
    number = pl.col("number")
    frame = frame.with_columns(number=text.cast(pl.Float64, strict=False).fill_nan(None), remainder=0.0)
    if (frame["number"].abs() >= MAX_EXACT_INTEGER).any():
        remainder = text.cast(pl.Int128, strict=False) - number.cast(pl.Int128, strict=False)
        frame = frame.with_columns(remainder=remainder.cast(pl.Float64).fill_null(0))
    if frame["number"].null_count() > values.null_count():
        boolean = text.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
        frame = frame.with_columns(pl.coalesce(number, boolean, _seconds_since_1970(text)))
    return frame.drop("text")


def _seconds_since_1970(text: pl.Expr) -> pl.Expr:
    part = text.str.extract_groups(ISO_TIME).struct.field
    defaults = {"day": "01", "hour": "00", "minute": "00", "second": "00", "zone": "+00:00"}
    parts = [part(name).fill_null(default) for name, default in defaults.items()]
    in_full = pl.format("{}-{}-{}T{}:{}:{}{}", part("year"), part("month"), *parts)
    return in_full.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False).dt.epoch("us") / 1e6
