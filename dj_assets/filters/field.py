from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from dj_assets.filters.base import BatchFilter, signal, within
from dj_assets.settings import Mistake
from dj_assets.values import Pattern, Text, listed

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

JSON_SCALAR = r""""(?:[^"\\]|\\.)*"|[^\s,\[\]"]+"""
Values = Annotated[tuple[str, ...], BeforeValidator(listed)]


class FieldFilter(BatchFilter):
    """Has a signal `value`, which is null where a row lacks the field."""

    field: Text


class FieldCondition(FieldFilter):
    """Keep rows whose field meets every condition that is given.

    A field that no row has is warned of.
    """

    name = "field"
    hashed_names: ClassVar[Mapping[str, str]] = {"name": "field"}

    field: Text = Field(alias="name")
    """The field. Dots lead into nested objects, and the text is called `text`, whatever the source calls it."""
    min_value: float | None = None
    """The smallest number."""
    max_value: float | None = None
    """The largest number."""
    one_of: Values = ()
    """The values to keep. A list in the field is among them if any of its items is."""
    none_of: Values = ()
    """The values to drop, in the same way."""
    matches: Pattern | None = None
    """A regular expression to find in the value."""
    keep_missing: bool = False
    """Keep rows that lack the field."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.keep_missing and self.model_fields_set <= {"field", "keep_missing"}:
            raise Mistake("this would keep every row. Add min_value, max_value, one_of, none_of or matches.")
        return self

    @classmethod
    def thresholds(cls) -> set[str]:
        return set(cls.model_fields) - {"field"}

    def signals(self, docs: Documents) -> Signals:
        return {"value": docs.field(self.field)}

    def checks(self) -> dict[str, pl.Expr]:
        value = signal("value")
        meets = value.is_not_null() & ~_among(value, self.none_of)
        if (self.min_value, self.max_value) != (None, None):
            meets &= within(_number(value), self.min_value, self.max_value)
        if self.one_of:
            meets &= _among(value, self.one_of)
        if self.matches:
            meets &= value.str.contains(self.matches)
        return {"value": meets | value.is_null() if self.keep_missing else meets}


def _number(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().cast(float, strict=False).fill_nan(None)


def _among(value: pl.Expr, wanted: tuple[str, ...]) -> pl.Expr:
    """As text, so that long ids and leading zeros count, but `1.0` is `1` and `True` is `true`.

    A list is among them if any of its items is.
    """
    import polars as pl

    def plain(text: pl.Expr) -> pl.Expr:
        trimmed = text.str.replace(r"^(-?[0-9]+)(?:\.0+|(\.[0-9]*[1-9])0+)$", "${1}${2}")
        return trimmed.replace({"True": "true", "False": "false"})

    def is_wanted(text: pl.Expr) -> pl.Expr:
        return plain(text).is_in(pl.select(plain(pl.lit(pl.Series(wanted, dtype=pl.String)))).to_series().to_list())

    items = pl.when(value.str.contains(r"(?s)^\[.*\]$")).then(value).str.extract_all(JSON_SCALAR)
    is_held = items.list.eval(is_wanted(pl.element().str.strip_prefix('"').str.strip_suffix('"'))).list.any()
    return is_wanted(value) | is_held.fill_null(False)
