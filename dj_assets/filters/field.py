"""The `field` filter, which keeps rows by the value of one of their fields. Every value is read as text.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`thresholds` names the settings that only `checks` reads, which can change without measuring again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from dj_assets.filters.base import BatchFilter, signal, within
from dj_assets.settings import RecipeError
from dj_assets.values import Pattern, Text, as_list

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

JSON_STRING = r'"(?:[^"\\]|\\.)*"'
JSON_SCALAR = rf'{JSON_STRING}|[^\s,\[\]"]+'
"""A string, or another scalar, in the JSON of a list."""
JSON_ITEM = rf"\s*(?:{JSON_STRING}|-?[0-9][0-9.eE+-]*|true|false|null)\s*"
FLAT_JSON_LIST = rf"^\[(?:{JSON_ITEM}(?:,{JSON_ITEM})*)?\]$"
"""A list that has no lists or objects in it. Text such as `[deleted]` is none."""
Values = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class FieldFilter(BatchFilter):
    """The base of filters that read one field. Their signal `value` is that field, or null where a row lacks it."""

    field: Text


class FieldCondition(FieldFilter):
    """Keep rows whose field meets every condition that is given.

    If no row has the field, that is an error under `steps`, and a warning under a dataset's own key `filter`.
    """

    name = "field"
    version = 2
    hashed_names: ClassVar[Mapping[str, str]] = {"name": "field"}
    """A recipe writes `field` as `name`. Stored results are found by a hash that calls the setting `field`."""
    hashed_if_set = frozenset({"not_matches"})

    field: Text = Field(alias="name")
    """The field. Dots lead into nested objects, and the text is called `text`, whatever the source calls it."""
    min_value: float | None = None
    """The smallest number to keep."""
    max_value: float | None = None
    """The largest number to keep."""
    one_of: Values = ()
    """The values to keep. If the field is a list, one of its items has to be among them."""
    none_of: Values = ()
    """The values to drop. If the field is a list, none of its items may be among them."""
    matches: Pattern | None = None
    """A regular expression to find in the value. If the field is a list, it has to be found in one of the items. Except
    in a table, it may also be found in the list's JSON."""
    not_matches: Pattern | None = None
    """A regular expression that must not be found in the value, or in any item if the field is a list."""
    keep_missing: bool = False
    """Keep rows that lack the field."""
    _is_for_table: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _check_has_a_condition(self) -> Self:
        if self.keep_missing and self.model_fields_set <= {"field", "keep_missing"}:
            raise RecipeError(
                "this would keep every row. Add min_value, max_value, one_of, none_of, matches or not_matches."
            )
        return self

    @classmethod
    def thresholds(cls) -> set[str]:
        return set(cls.model_fields) - {"field"}

    def for_table(self) -> Self:
        """Return the filter as it applies to a table's rows, where `matches` never sees the JSON of a list."""
        copy = self.model_copy()
        copy._is_for_table = True
        return copy

    def signals(self, docs: Documents) -> Signals:
        return {"value": docs.field(self.field)}

    def checks(self) -> dict[str, pl.Expr]:
        value = signal("value")
        is_kept = value.is_not_null() & ~_has_any_of(value, self.none_of)
        if self.min_value is not None or self.max_value is not None:
            is_kept &= within(_as_number(value), self.min_value, self.max_value)
        if self.one_of:
            is_kept &= _has_any_of(value, self.one_of)
        if self.matches and self._is_for_table:
            is_kept &= _has_match(value, self.matches)
        elif self.matches:  # Released recipes have patterns that are written for a list's JSON.
            is_kept &= value.str.contains(self.matches) | _has_match(value, self.matches)
        if self.not_matches:
            is_kept &= ~_has_match(value, self.not_matches)
        if self.keep_missing:
            is_kept |= value.is_null()
        return {"value": is_kept}


def _as_number(text: pl.Expr) -> pl.Expr:
    """Return the text as a float, or null if it is not a number."""
    return text.str.strip_chars().cast(float, strict=False).fill_nan(None)


def _has_match(value: pl.Expr, pattern: str) -> pl.Expr:
    """Return whether the pattern is found in any item of a JSON list, or else in the value if that is no such list."""
    import polars as pl

    is_list = value.str.contains(FLAT_JSON_LIST)
    items = pl.when(is_list).then(value).str.extract_all(JSON_SCALAR)
    is_match = (pl.element() != "null") & _item_text(pl.element()).str.contains(pattern)
    return pl.when(is_list).then(items.list.eval(is_match).list.any()).otherwise(value.str.contains(pattern))


def _item_text(item: pl.Expr) -> pl.Expr:
    """Return an item of a JSON list without its quotes and escapes."""
    import polars as pl

    unescaped = pl.when(item.str.contains("\\", literal=True)).then(item).str.json_path_match("$")
    return unescaped.fill_null(item.str.strip_prefix('"').str.strip_suffix('"'))


def _has_any_of(value: pl.Expr, choices: tuple[str, ...]) -> pl.Expr:
    """Return whether the value is one of the choices, or is a JSON list with an item that is.

    Values and choices are compared as text, so that long ids and leading zeros count.
    """
    import polars as pl

    if not choices:
        return pl.lit(False)
    normalized_choices = pl.select(_normalize(pl.lit(pl.Series(choices, dtype=pl.String)))).to_series().to_list()
    is_list = value.str.contains(r"(?s)^\[.*\]$")
    # Taking a list apart is slow. Every spelling of a value contains its usual one, apart from case and escapes.
    may_have_choice = value.str.contains_any([*normalized_choices, "\\"], ascii_case_insensitive=True)
    items = pl.when(is_list & may_have_choice).then(value).str.extract_all(JSON_SCALAR)
    has_chosen_item = items.list.eval(_normalize(_item_text(pl.element())).is_in(normalized_choices)).list.any()
    return _normalize(value).is_in(normalized_choices) | has_chosen_item.fill_null(False)


def _normalize(text: pl.Expr) -> pl.Expr:
    """Return the text with one spelling for each value: `1.0` becomes `1`, `1.50` `1.5`, and `True` `true`."""
    without_trailing_zeros = text.str.replace(r"^(-?[0-9]+)(?:\.0+|(\.[0-9]*[1-9])0+)$", "${1}${2}")
    return without_trailing_zeros.replace({"True": "true", "False": "false"})
