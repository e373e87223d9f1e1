"""Finds which samples a blend's member takes from a dataset, and measures them in rows, tokens or bytes.

A member is one of the things that a blend mixes. Its dataset is either the recipe's own, or was prepared elsewhere for
the data loader Energon. A dataset's index is the SQLite file that says where each sample is, by the sample's key.
"""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from dj_assets.blends.exclusions import explain_unmatched_ids, find_exclusions
from dj_assets.blends.external import MemberLocation
from dj_assets.blends.facts import BlendWarning
from dj_assets.blends.groups import find_group, with_only
from dj_assets.blends.inheritance import EffectiveSettings
from dj_assets.blends.selection import Selection, count_samples, ranges_in_subset, remove_samples, subset_bounds
from dj_assets.energon.address import Address
from dj_assets.energon.index_reader import SampleIndex
from dj_assets.energon.meta_files import INDEX_FILE, META_FOLDER, excluded_keys_by_shard
from dj_assets.energon.prepared import MISSING_INDEX_ADVICE, PreparedDataset
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.engine.task import TaskContext
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.groups import shards_by_group
from dj_assets.recipe import Member
from dj_assets.settings import RecipeError, quoted, unknown_name_message
from dj_resources.storage import is_url

EXAMPLES_IN_WARNING = 3


class SampleSelector:
    """Selects from the recipe's datasets and from those prepared elsewhere. Indexes stay open until the task ends."""

    def __init__(self, task: TaskContext, publish_steps: Mapping[str, DatasetPublishStep]) -> None:
        """`publish_steps` maps the name of each of the recipe's datasets in the blend to its publish step."""
        self._task = task
        self._publish_steps = publish_steps
        self._indexes: dict[Address, SampleIndex] = {}
        self._shards_by_group: dict[str, dict[str, dict[str, list[str]]]] = {}
        self.warnings: list[BlendWarning] = []

    def version_address(self, dataset_name: str) -> Address:
        """Return the published folder of one of the recipe's datasets, in the version that the blend uses."""
        output = Address(self._task.output.location, is_relative=True)
        return output / self._publish_facts(dataset_name)["version"]

    def _publish_facts(self, dataset_name: str) -> PublishFacts:
        return self._task.context.results.require(self._publish_steps[dataset_name]).facts_as(PublishFacts)

    def has_inferred_media(self, dataset_name: str) -> bool:
        """Return whether one of the recipe's datasets has media that were attached without being asked for."""
        results = self._task.context.results.require_all(self._publish_steps[dataset_name].shards).values()
        return any(result.facts_as(ShardFacts).get("has_inferred_media") for result in results)

    def index_of(self, dataset: PreparedDataset) -> SampleIndex:
        """Return a dataset's index, which is downloaded first if it is in a bucket."""
        if not dataset.has_index:
            folder = dataset.address.location
            message = f"this looks samples up by key, and {folder} has no {META_FOLDER}/{INDEX_FILE}."
            raise RecipeError(message if dataset.is_jsonl else f"{message} {MISSING_INDEX_ADVICE}")
        if dataset.address not in self._indexes:
            if is_url(dataset.index_address.location):
                local_file = dataset.index_address.download(self._task.context.storage, self._task.draft())
            else:
                local_file = Path(dataset.index_address.location)
            index = SampleIndex(dataset, local_file, self._task.compute.stop_if_cancelled)
            self._indexes[dataset.address] = self._task.enter_context(closing(index))
        return self._indexes[dataset.address]

    def select(self, location: MemberLocation, member: Member, settings: EffectiveSettings) -> Selection:
        """Apply the member's group, exclusions and subset to its split. Raise a `RecipeError` if no sample is left."""
        name = member.dataset_or_path
        address = self.version_address(name) if member.dataset else location.resolve(name)
        dataset = location.read_dataset(member, address)
        group = None
        if member.group:
            group = find_group(member.group, name, settings.split, self._publish_facts(name)["groups"])
            dataset = with_only(dataset, self._shards_of_group(name, group))
        split_shards = _shards_of_split(dataset, member, settings.split)
        excluded = dataset.excluded | self._member_exclusions(location, member, dataset)

        kept_shards = [shard for shard in split_shards if shard not in excluded]
        subset = subset_bounds(settings.subset, sum(dataset.counts[shard] for shard in kept_shards), member.label)
        ranges = ranges_in_subset(kept_shards, dataset.counts, subset)
        samples_with_excluded = count_samples(ranges)
        if subset and ranges and settings.is_epochized:
            # Energon spreads a member over an epoch by the length of its shards, whatever its subset. So the shards
            # outside the subset are excluded, and the subset then counts from the first shard that is left.
            excluded |= set(kept_shards) - {sample_range.shard for sample_range in ranges}
            subset = (ranges[0].start, ranges[0].start + samples_with_excluded)

        excluded_keys = excluded_keys_by_shard(excluded)
        if excluded_keys and dataset.has_index:
            ranges = remove_samples(ranges, excluded_keys, self.index_of(dataset))
        if not ranges:
            raise RecipeError(
                f'no sample of the split "{settings.split}" of {member.label} is left. Widen subset, or exclude less.'
            )
        return Selection(dataset, settings.split, group, excluded, subset, ranges, samples_with_excluded)

    def _shards_of_group(self, dataset_name: str, group: str) -> dict[str, list[str]]:
        """Return a group's shards in each split."""
        if dataset_name not in self._shards_by_group:
            results = self._task.context.results.require_all(self._publish_steps[dataset_name].shards).values()
            self._shards_by_group[dataset_name] = shards_by_group(results, self._publish_facts(dataset_name)["version"])
        return self._shards_by_group[dataset_name][group]

    def _published_counts(self, member: Member, selection: Selection) -> Mapping[str, int]:
        """Return the counts of the member's split or of its group in it. A dataset from elsewhere has none."""
        if member.dataset is None:
            return {}
        facts = self._publish_facts(member.dataset)
        counts_by_split = facts["groups"][selection.group] if selection.group else facts["splits"]
        return counts_by_split[selection.split]

    def _member_exclusions(self, location: MemberLocation, member: Member, dataset: PreparedDataset) -> set[str]:
        """Return the exclusions for the member's `exclude`, and warn of the names in it that match nothing."""
        if not member.exclude:
            return set()
        shards = self._publish_steps[member.dataset].shards if member.dataset else None
        exclusions, unmatched = find_exclusions(location.read_excluded_names(member), self.index_of(dataset), shards)
        if unmatched:
            examples = quoted(unmatched[:EXAMPLES_IN_WARNING])
            message = f'"{member.dataset_or_path}" has no sample for {len(unmatched):,} of these, such as {examples}.'
            if explanation := shards and explain_unmatched_ids(shards):
                message += f" {explanation}"
            self.warnings.append((message, location.child("exclude").place))
        return exclusions

    def measure(self, member: Member, selection: Selection, unit: str) -> int | None:
        """Return how many `rows`, `tokens` or `bytes` the selected samples have, or None if that cannot be known.

        For a part of a split, this is the split's total in proportion to the part's size in the index, or else to its
        number of samples.
        """
        dataset = selection.dataset
        published_counts = self._published_counts(member, selection)
        split_total = member.tokens if unit == "tokens" and member.tokens else published_counts.get(unit)
        if split_total is None:
            can_add_up_bytes = unit == "bytes" and dataset.has_index
            return self.index_of(dataset).content_bytes(selection.ranges) if can_add_up_bytes else None
        if selection.is_entire_split:
            return split_total

        if dataset.has_index and unit != "rows":
            index = self.index_of(dataset)
            shards_have_tokens = "tokens" in published_counts
            size_of = index.token_bytes if unit == "tokens" and shards_have_tokens else index.content_bytes
            if split_size := size_of(selection.split_ranges):
                return round(split_total * size_of(selection.ranges) / split_size)
        return round(split_total * selection.samples / count_samples(selection.split_ranges))


def _shards_of_split(dataset: PreparedDataset, member: Member, split: str) -> list[str]:
    name = member.dataset_or_path
    shards = dataset.shards(split)
    if shards is None and member.path:
        message = unknown_name_message(f"split of {name}", split, dataset.splits)
        raise RecipeError(f"{message} Set split_part to use it.")
    if not shards:
        raise RecipeError(f'the split "{split}" of "{name}" has no rows. Give it some, or leave it out here.')
    return shards
