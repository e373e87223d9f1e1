"""The table of a dataset's groups: the values of its `shards.group_by`, each with its size."""

from typing import NamedTuple

from dj_assets.energon.shard_facts import GroupCounts
from dj_assets.publish.groups import in_display_order


class GroupLine(NamedTuple):
    name: str
    rows_by_split: dict[str, int]
    tokens: int

    @property
    def rows(self) -> int:
        return sum(self.rows_by_split.values())


def group_lines(groups: GroupCounts) -> list[GroupLine]:
    """Return a line for each group, starting with the one that has the most rows."""
    lines = []
    for name in in_display_order(groups):
        rows_by_split = {split: counts["rows"] for split, counts in groups[name].items()}
        tokens = sum(counts.get("tokens", 0) for counts in groups[name].values())
        lines.append(GroupLine(name, rows_by_split, tokens))
    return sorted(lines, key=lambda line: -line.rows)
