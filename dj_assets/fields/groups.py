"""Turns the values of the field in `shards.group_by` into the names of groups."""

import polars as pl

from dj_assets.fields.reading import group_values
from dj_assets.rows.groups import MISSING_GROUP


def group_names(values: pl.Series) -> pl.Series:
    """Return the name of each row's group, given the field's values as text."""
    return group_values(values).fill_null(MISSING_GROUP).replace("", MISSING_GROUP)


def group_name(value: str) -> str:
    """Return the name of the group that a recipe means by this value, which is `1` for `1.0`."""
    name: str = group_names(pl.Series([value])).item()
    return name
