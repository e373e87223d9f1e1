"""Names the groups of `shards.group_by`. A group is the rows that have one value of that field.

A group's name is the value as text. It is never part of a path, so it may have any characters.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.settings import quoted

if TYPE_CHECKING:
    import polars as pl

MISSING_GROUP = "(missing)"
"""The group of the rows in which the field is absent, null or empty."""
MAX_GROUPS = 1000
"""The most groups that a dataset may have. Each costs at least one shard in every piece and split that has its rows."""
MAX_GROUP_CHARS = 200
"""The longest name of a group."""


def group_names(values: pl.Series) -> pl.Series:
    """Return the name of each row's group, given the field's values as text."""
    from dj_assets.fields.reading import group_values

    return group_values(values).fill_null(MISSING_GROUP).replace("", MISSING_GROUP)


def group_name(value: str) -> str:
    """Return the name of the group that a recipe means by this value, which is `1` for `1.0`."""
    import polars as pl

    name: str = group_names(pl.Series([value])).item()
    return name


def too_many_groups_message(field: str, where: str, examples: list[str]) -> str:
    return (
        f'"{field}" has over {MAX_GROUPS:,} values in {where}, such as {quoted(examples[:3])}, and each would get'
        " shards of its own. Choose a field with fewer values, or make one with a map step."
    )
