"""Notices when a dataset is published in many tiny shards, which `shards.mix` would combine."""

from collections import defaultdict
from collections.abc import Iterable

from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.recipe import ShardsConfig
from dj_assets.store.records import Result

TINY_BYTES = 4_000_000
TINY_SHARE = 0.1
"""A shard is tiny if it has less than `TINY_BYTES`, and less than this share of what the settings allow."""
MANY_SHARDS = 32
"""How many of a split's shards have to be tiny, not counting the one that each group may need."""


def tiny_shard_warnings(dataset: str, config: ShardsConfig, results: Iterable[Result]) -> list[str]:
    """Return a warning if most shards of a split are tiny, given the results of the shards step."""
    if "mix" in config.model_fields_set:
        return []
    sizes_by_split: dict[str, list[int]] = defaultdict(list)
    tiny_sizes_by_split: dict[str, list[int]] = defaultdict(list)
    groups_by_split: dict[str, set[str | None]] = defaultdict(set)
    for result in results:
        for shard in result.facts_as(ShardFacts)["shards"]:
            size = result.files[shard["path"]].size
            sizes_by_split[shard["split"]].append(size)
            if _is_tiny(config, size, shard["samples"]):
                tiny_sizes_by_split[shard["split"]].append(size)
                groups_by_split[shard["split"]].add(shard.get("group"))

    for split, tiny_sizes in sorted(tiny_sizes_by_split.items(), key=lambda item: (-len(item[1]), item[0])):
        total = len(sizes_by_split[split])
        if len(tiny_sizes) - len(groups_by_split[split]) >= MANY_SHARDS and 2 * len(tiny_sizes) > total:
            kilobytes = sum(tiny_sizes) / len(tiny_sizes) / 1000
            return [
                f'{dataset}: {len(tiny_sizes):,} of the {total:,} shards of the split "{split}" are tiny,'
                f" {kilobytes:,.0f} kB on average, because each has rows from only one piece of the source. Set"
                " shards.mix to dataset to shuffle all rows into full shards, or to neighbours to only combine them."
            ]
    return []


def _is_tiny(config: ShardsConfig, size: int, samples: int) -> bool:
    has_few_samples = config.max_samples is None or samples < TINY_SHARE * config.max_samples
    return has_few_samples and size < min(TINY_BYTES, TINY_SHARE * config.max_bytes)
