"""What a version says of its groups, if the dataset has `shards.group_by`. A group is the rows with one value of it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable

from dj_assets.energon.shard_facts import GroupCounts, ShardFacts
from dj_assets.natural_order import natural_order
from dj_assets.store.records import Result

GROUPS_FILE = "groups.json"
"""The file in a version that lists each group's shards."""


def group_counts(results: Iterable[Result]) -> GroupCounts:
    """Add up the counts of each group in each split, over results that have `ShardFacts`. All keys are sorted."""
    totals: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for result in results:
        for group, splits in result.facts_as(ShardFacts).get("groups", {}).items():
            for split, counts in splits.items():
                totals[group][split].update(counts)
    return {
        group: {split: dict(sorted(counts.items())) for split, counts in sorted(totals[group].items())}
        for group in in_display_order(totals)
    }


def shards_by_group(results: Iterable[Result], version: str) -> dict[str, dict[str, list[str]]]:
    """Return the shards of each group in each split, by their paths from the version's folder."""
    paths: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for shard in result.facts_as(ShardFacts)["shards"]:
            paths[shard["group"]][shard["split"]].append(posixpath.relpath(shard["path"], version))
    return {group: dict(sorted(paths[group].items())) for group in in_display_order(paths)}


def in_display_order(groups: Iterable[str]) -> list[str]:
    """Sort the names of groups so that 2 comes before 10."""
    return sorted(groups, key=natural_order)
