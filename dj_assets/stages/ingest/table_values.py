"""Reads the numbers and categories of a table, as spreadsheets, databases and pandas write them.

Each value is read by itself, so that no result depends on which other rows are in its batch or its file.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.notices import NoticeKind
from dj_assets.io.records import IS_NUMBER_SUFFIX, ParsedRecords
from dj_assets.recipe import SourceConfig
from dj_assets.rows.schema import WHOLE_NUMBER_WITH_FRACTION

PARSED_SUFFIX = "\0parsed"
"""After a column's name, it names the column of its parsed numbers. The original stays, since it may be the id too."""
MAX_VALUE_CHARS_SHOWN = 40
FLOAT32_EXACT_BELOW = 2**24
FLOAT64_EXACT_BELOW = 2**53
"""A float of so many bits tells all smaller whole numbers apart."""

MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n")
"""How R, Excel, pandas and databases write a missing number, in lower case."""
BOOLEANS = {"true": "1", "false": "0"}
BOOLEAN_SPELLINGS = {
    NoticeKind.LOWER_CASE_BOOLEAN: ("true", "false"),
    NoticeKind.CAPITALIZED_BOOLEAN: ("True", "False", "TRUE", "FALSE"),
}
ASCII_BY_VARIANT = dict(zip("０１２３４５６７８９．，－−", "0123456789.,--", strict=True))
ACCOUNTING_NEGATIVE = r"^(?:\(([0-9].*)\)|([0-9].*)-)$"
"""Matches `(3.5)` and `3.5-`."""
POINT_MAY_GROUP = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
INDIAN_GROUPING = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"


def read_numbers(records: ParsedRecords, source: SourceConfig) -> arrays.NumpyArray:
    """Return the label and then the numeric columns, with NaN for a missing value. Reject what is not a number."""
    names = [source.label, *source.numeric] if source.label else source.numeric
    for name in names:
        _parse_column(records, name, source)
    matrix = np.full((records.count, 1 + len(source.numeric)), np.nan)
    # The matrix's first column is for the label, and stays NaN if the source names none.
    for index, name in enumerate(names, start=0 if source.label else 1):
        matrix[:, index] = pl.Series(records.columns[name + PARSED_SUFFIX]).fill_null(np.nan).to_numpy()
        records.notice(np.abs(matrix[:, index]) > np.finfo(np.float32).max, NoticeKind.INFINITE_NUMBER, name)
        records.notice(_is_rounded(matrix[:, index], is_label=index == 0), NoticeKind.ROUNDED_NUMBER, name)
    if source.label:
        records.notice(np.isnan(matrix[:, 0]), NoticeKind.NO_LABEL, source.label)
    return matrix


def _is_rounded(numbers: arrays.NumpyArray, is_label: bool) -> arrays.NumpyArray:
    """Return which are whole numbers that a step may not read as the file has them. A label has only 32 bits."""
    magnitudes = np.abs(numbers)
    is_rounded: arrays.NumpyArray = (magnitudes >= FLOAT64_EXACT_BELOW) & np.isfinite(numbers)
    if is_label:
        positions = np.flatnonzero((magnitudes >= FLOAT32_EXACT_BELOW) & (numbers == np.floor(numbers)))
        as_read = pl.Series(numbers[positions]).cast(pl.Float32).cast(pl.String).cast(pl.Float64)
        is_rounded[positions] |= as_read.to_numpy() != numbers[positions]
    return is_rounded


def unify_category(records: ParsedRecords, written: pl.Series, source: SourceConfig) -> pl.Series:
    """Return a categorical column with `source.missing` made empty, and with the number 7.0 as 7.

    pandas writes a column of integers as floats in any file in which one of them is missing.
    """
    categories = written
    if written.str.contains(".0", literal=True).any():
        categories = written.str.replace(WHOLE_NUMBER_WITH_FRACTION, "${1}")
        if records.has_types:
            categories = categories.zip_with(is_typed_number(records, written.name), written)
    if source.missing:
        categories = categories.set(written.is_in(source.missing) | categories.is_in(source.missing), "")
    for kind, spellings in BOOLEAN_SPELLINGS.items():
        notice_first(records, categories.is_in(spellings), kind, written.name, categories)
    return categories


def is_typed_number(records: ParsedRecords, name: str) -> pl.Series:
    """Return which values of a column the file itself has as numbers."""
    if name + IS_NUMBER_SUFFIX in records.columns:
        return pl.Series(records.columns[name + IS_NUMBER_SUFFIX])
    return pl.repeat(pa.types.is_floating(records.columns[name].type), records.count, eager=True)


def _parse_column(records: ParsedRecords, name: str, source: SourceConfig) -> None:
    """Add the column of parsed numbers, and reject the records whose value is no number or could be two."""
    values = pl.Series(records.columns[name])
    if values.dtype != pl.String:
        records.columns[name + PARSED_SUFFIX] = _without_missing(values, source).to_arrow()
        return
    values = values.str.strip_chars()
    if source.missing:
        values = values.set(values.is_in(source.missing).fill_null(False), None)
    is_text = ~is_typed_number(records, name)
    numbers = values.cast(pl.Float64, strict=False)
    needs_care = numbers.is_null() & (values != "")
    if source.decimal == ",":
        needs_care |= is_text & values.str.contains(".", literal=True)
    elif source.decimal is None and values.str.contains(".", literal=True).any():
        notice_first(records, is_text & values.str.contains(POINT_MAY_GROUP), NoticeKind.POINT_MAY_GROUP, name, values)

    reason_by_index = {}
    if needs_care.any():
        indexes = needs_care.arg_true()
        read = _read_with_care(values.gather(indexes), source.decimal)
        numbers = numbers.scatter(indexes, read["number"])
        has_comma = pl.repeat(False, len(values), eager=True).scatter(indexes, read["has_decimal_comma"])
        notice_first(records, has_comma, NoticeKind.DECIMAL_COMMA, name, values)
        for index in indexes.filter(read["is_bad"]).to_list():
            reason_by_index[index] = _why_not_a_number(name, values[index], source.decimal)
    records.columns[name + PARSED_SUFFIX] = _without_missing(numbers, source).to_arrow()
    records.reject_each(reason_by_index)


def _without_missing(numbers: pl.Series, source: SourceConfig) -> pl.Series:
    """Make null the numbers that `source.missing` lists, such as -999, however they were written."""
    if not source.missing:
        return numbers
    sentinels = pl.Series(source.missing).cast(pl.Float64, strict=False).drop_nulls().to_list()
    return numbers.set(numbers.is_in(sentinels).fill_null(False), None)


def notice_first(records: ParsedRecords, mask: pl.Series, kind: NoticeKind, name: str, values: pl.Series) -> None:
    if mask.any():
        records.notice(mask.fill_null(False).to_numpy(), kind, name, example=values.filter(mask)[0])


def _read_with_care(values: pl.Series, decimal: str | None) -> pl.DataFrame:
    """Read values that are not plain numbers. Return each one's `number`, `is_bad` and `has_decimal_comma`."""
    value = pl.col("value")
    with_point = pl.col("with_point")
    with_comma = pl.col("with_comma")
    spelled = values.str.to_lowercase().str.replace_many(ASCII_BY_VARIANT).replace(BOOLEANS)
    spelled = spelled.str.replace(ACCOUNTING_NEGATIVE, "-${1}${2}")
    readings = spelled.to_frame("value").with_columns(with_point=_reading(value, "."), with_comma=_reading(value, ","))
    if decimal:
        number = with_point if decimal == "." else with_comma
    else:
        is_ambiguous = (with_point != with_comma).fill_null(False)
        number = pl.when(~is_ambiguous).then(pl.coalesce(with_point, with_comma))
    return readings.select(
        number=number,
        is_bad=number.is_null() & ~value.is_in(MISSING_NUMBERS),
        has_decimal_comma=with_point.is_null() & number.is_not_null() & pl.lit(decimal is None),
    )


def _reading(value: pl.Expr, decimal: str) -> pl.Expr:
    """Return the number if `decimal` is the decimal sign, or null if the value is then no number.

    Thousands may be separated by the other sign, a space or an apostrophe.
    """
    separators = [f"[{',' if decimal == '.' else '.'}]", r"\s", "['’]"]
    groupings = [rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+" for separator in separators]
    whole_part = "|".join([*groupings, INDIAN_GROUPING, "[0-9]*"])
    is_number = value.str.contains(rf"^[+-]?(?:{whole_part})(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?$")
    plain = value.str.replace_all("|".join(separators), "").str.replace_all(decimal, ".", literal=True)
    return pl.when(is_number).then(plain.cast(pl.Float64, strict=False))


def _why_not_a_number(name: str, value: str, decimal: str | None) -> str:
    has_value = f'"{name}" has "{value[:MAX_VALUE_CHARS_SHOWN]}"'
    whole, comma, rest = value.lstrip("+-").partition(",")
    if decimal is None and comma and whole.isdecimal() and rest.isdecimal():
        return f'{has_value}, whose comma may mark thousands or a fraction (set source.decimal to "." or ",")'
    if decimal and any(sign in value for sign in ".,"):
        return f'{has_value}, which is not a number when source.decimal is "{decimal}"'
    return f"{has_value}, which is not a number (if it means that there is none, add it to source.missing)"
