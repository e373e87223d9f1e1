"""The limits on the groups of `shards.group_by`. A group is the rows that have one value of that field.

A group's name is the value as text. It is never part of a path, so it may have any characters.
"""

from dj_assets.settings import quoted

MISSING_GROUP = "(missing)"
"""The group of the rows in which the field is absent, null or empty."""
MAX_GROUPS = 1000
"""The most groups that a dataset may have. Each costs at least one shard in every piece and split that has its rows."""
MAX_GROUP_CHARS = 200
"""The longest name of a group."""


def too_many_groups_message(field: str, where: str, examples: list[str]) -> str:
    return (
        f'"{field}" has over {MAX_GROUPS:,} values in {where}, such as {quoted(examples[:3])}, and each would get'
        " shards of its own. Choose a field with fewer values, or make one with a map step."
    )
