"""The samples that a blend's member takes from one split of a dataset, as ranges of samples in shards.

A member is one of the things that a blend mixes. The data loader Energon narrows a split in three steps, and their
order matters: it removes the excluded shards, takes the subset of what is left, and then passes over the excluded
samples as it reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dj_assets.energon.index_reader import SampleIndex, SampleRange
from dj_assets.energon.prepared import PreparedDataset
from dj_assets.recipe.member_settings import Range
from dj_assets.settings import RecipeError

Bounds = tuple[int, int]
"""The position of a subset's first sample, counted from zero, and the position after its last."""


@dataclass(frozen=True)
class Selection:
    dataset: PreparedDataset
    """If the member names a group, the splits here have only that group's shards."""
    split: str
    group: str | None
    excluded: frozenset[str]
    """The shards and samples that the dataset itself or the member excludes."""
    subset: Bounds | None
    """The subset to give Energon, or None for all samples."""
    ranges: list[SampleRange]
    """The samples that are left in the end."""
    samples_with_excluded: int
    """The member's length in samples as Energon sees it, which includes the samples that are excluded one by one."""

    @property
    def samples(self) -> int:
        return count_samples(self.ranges)

    @property
    def split_ranges(self) -> list[SampleRange]:
        """All samples of the split, or of its group, with nothing left out."""
        shards = self.dataset.shards(self.split) or []
        return [SampleRange(shard, 0, self.dataset.counts.get(shard, 0)) for shard in shards]

    @property
    def is_entire_split(self) -> bool:
        return self.ranges == self.split_ranges


def count_samples(ranges: Iterable[SampleRange]) -> int:
    return sum(sample_range.samples for sample_range in ranges)


def subset_bounds(subset: Range, samples: int, member_label: str) -> Bounds | None:
    """Return which of a member's samples a subset takes, or None if it takes them all."""
    if max(subset.first, subset.last or 0) > samples:
        raise RecipeError(
            f"{member_label} has only {samples:,} samples here. Stay within that, or write end.", "subset"
        )
    bounds = subset.bounds(samples)
    return None if bounds == (0, samples) else bounds


def ranges_in_subset(
    shards: Sequence[str], samples_by_shard: Mapping[str, int], subset: Bounds | None
) -> list[SampleRange]:
    """Return the part of each shard that lies in a subset, whose bounds count through the shards in order."""
    ranges = []
    samples_before = 0
    for shard in shards:
        start = 0
        end = samples_by_shard[shard]
        if subset:
            start = max(start, subset[0] - samples_before)
            end = min(end, subset[1] - samples_before)
        if start < end:
            ranges.append(SampleRange(shard, start, end))
        samples_before += samples_by_shard[shard]
    return ranges


def remove_samples(
    ranges: Iterable[SampleRange], keys_by_shard: Mapping[str, set[str]], index: SampleIndex
) -> list[SampleRange]:
    """Return the ranges without the samples that have these keys. A range is split in two at each such sample."""
    remaining = []
    for shard, start, end in ranges:
        next_start = start
        for removed in _sample_numbers(shard, keys_by_shard.get(shard), index):
            if start <= removed < end:
                remaining.append(SampleRange(shard, next_start, removed))
                next_start = removed + 1
        remaining.append(SampleRange(shard, next_start, end))
    return [sample_range for sample_range in remaining if sample_range.samples > 0]


def _sample_numbers(shard: str, keys: set[str] | None, index: SampleIndex) -> list[int]:
    """Return the positions in a shard of the samples with these keys, in order."""
    if not keys:
        return []
    matches = index.find(list(keys))
    is_in_shard = matches.shard_numbers == index.shard_numbers[shard]
    return sorted(matches.sample_numbers[is_in_shard].tolist())
