"""Narrows one of the recipe's datasets to the group that a blend's member names.

A group is the rows with one value of the field in the dataset's `shards.group_by`. It has shards of its own, so the
data loader Energon needs only a list of those.
"""

from collections.abc import Mapping
from dataclasses import replace

from dj_assets.energon.prepared import PreparedDataset
from dj_assets.energon.shard_facts import GroupCounts
from dj_assets.fields.groups import group_name
from dj_assets.publish.groups import in_display_order
from dj_assets.settings import RecipeError, quoted

GROUPS_LISTED = 50
"""How many groups an error lists."""


def find_group(value: str, dataset: str, split: str, counts: GroupCounts) -> str:
    """Return the name of the group that a member means. Raise a `RecipeError` unless it has samples in the split."""
    group = group_name(value)
    if group not in counts:
        raise RecipeError(f'"{dataset}" has no group "{value}". {_list_groups(counts)}', "group")
    splits = [name for name, split_counts in counts[group].items() if split_counts["samples"]]
    if split not in splits:
        elsewhere = f", only in {quoted(splits)}" if splits else ""
        message = f'the group "{group}" of "{dataset}" has no samples in the split "{split}"{elsewhere}.'
        raise RecipeError(f"{message} Leave it out here, or give the split more rows.", "group")
    return group


def _list_groups(counts: GroupCounts) -> str:
    if not counts:
        return "It has no rows."
    if len(counts) <= GROUPS_LISTED:
        return f"Its groups are {quoted(in_display_order(counts))}."
    rows = {group: sum(split["rows"] for split in splits.values()) for group, splits in counts.items()}
    largest = sorted(rows, key=lambda group: (-rows[group], group))[:GROUPS_LISTED]
    listing = f"The largest of its {len(counts):,} groups are {quoted(in_display_order(largest))}."
    return f"{listing} The README.md of its version lists them all."


def with_only(dataset: PreparedDataset, shards_by_split: Mapping[str, list[str]]) -> PreparedDataset:
    """Return the dataset as if its splits had just these shards."""
    return replace(dataset, splits={split: shards_by_split.get(split, []) for split in dataset.splits})
