"""Reads a published version back from its own files: its splits, their members, and the samples that each member reads.

A version is a folder such as `datasets/web/0123456789abcdef`. A member is a dataset or a join that a split draws from.
A dataset's own splits are read like those of a blend with one member.

A reference is a member's entry in the metadataset, the YAML file that the data loader Energon reads.
"""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import yaml

from dj_assets.blends.mixture import MIXTURE_FILE
from dj_assets.blends.selection import ranges_in_subset
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.energon.address import Address
from dj_assets.energon.join_index import JOIN_INDEX_HEADER
from dj_assets.energon.meta_files import excluded_keys_by_shard
from dj_assets.energon.prepared import read_prepared
from dj_assets.engine.plan import Plan
from dj_assets.publish.version_writer import CHECKSUMS_FILE
from dj_assets.recipe.blend import member_label
from dj_assets.settings import RecipeError
from dj_assets.store.notes import check_format

JOIN_INDEX_FIELDS = 3
"""For each sample and each joined dataset, a join's index has the shard's position, the offset and the size."""

PublishedMember = dict[str, Any]
"""A member's entry in `mixture.json`, with its `dataset`, `split`, `share`, `samples` and `notes`."""


class ShardSelection(NamedTuple):
    """The samples that one member reads from one shard."""

    member: str
    shard: Address
    sample_numbers: range
    """The positions of the samples in the shard, counted from zero."""
    excluded_keys: set[str]
    joined_offsets: NumpyArray | None = None
    """For a join, the byte offsets of the only samples that are read. It is None for any other member."""


@dataclass
class PublishedSplit:
    mode: str
    """One of Energon's `blend` and `blend_epochized`, or `single` for a split with one member."""
    unit: str
    """What the members' weights are shares of, such as samples or tokens."""
    members: list[PublishedMember]
    selections: list[ShardSelection] = field(default_factory=list)
    joiners: list[dict[str, str]] = field(default_factory=list)
    """Energon's reference to the class or function that merges the samples of each join."""

    @property
    def samples(self) -> int:
        return sum(member["samples"] for member in self.members)

    @property
    def shard_locations(self) -> set[str]:
        return {selection.shard.location for selection in self.selections}


def label_of(member: PublishedMember) -> str:
    """Return what messages call a member."""
    return member_label(member["dataset"], member.get("group"))


def version_address(plan: Plan, version: str) -> Address:
    return Address(plan.store.output.locate(version), is_relative=True)


def read_version_json(plan: Plan, version: str, name: str) -> dict[str, Any]:
    """Return one of a version's JSON files. Raise `RecipeError` if it is missing or damaged."""
    path = f"{version}/{name}"
    location = plan.store.output.locate(path)
    content = plan.store.output.read(path)
    if content is None:
        raise RecipeError(f"{location} is missing, or the version is from an earlier release. Run again.")
    try:
        return check_format(json.loads(content), location)
    except ValueError:
        raise RecipeError(f"{location} is damaged. Delete it, and run again.") from None


def read_splits(plan: Plan, version: str) -> dict[str, PublishedSplit]:
    """Return the splits of a version. Its files are trusted, so they must have been compared with their checksums."""
    section, name, _ = version.split("/")
    if section == "datasets":
        return _read_dataset_splits(plan, version, name)
    return _read_blend_splits(plan, version, name)


def _read_dataset_splits(plan: Plan, version: str, name: str) -> dict[str, PublishedSplit]:
    splits = {}
    for split_name, counts in read_version_json(plan, version, "counts.json")["splits"].items():
        if not counts["samples"]:
            continue
        member = {"dataset": name, "split": split_name, "share": 1.0, "notes": [], **counts}
        reference = {"path": ".", "split_part": split_name}
        selections = list(_dataset_selections(plan, name, version_address(plan, version), reference))
        splits[split_name] = PublishedSplit(mode="single", unit="samples", members=[member], selections=selections)
    return splits


def _read_blend_splits(plan: Plan, version: str, name: str) -> dict[str, PublishedSplit]:
    """Pair the members in `mixture.json` with the references in Energon's metadataset, which has the same order."""
    folder = version_address(plan, version)
    energon_splits = _read_metadataset_splits(plan, folder / f"{name}.yaml")
    splits = {}
    for split_name, mixture in read_version_json(plan, version, MIXTURE_FILE)["splits"].items():
        split = PublishedSplit(mode=mixture["mode"], unit=mixture["unit"], members=mixture["members"])
        energon_split = energon_splits[split_name]
        references = [energon_split] if split.mode == "single" else energon_split[split.mode]
        for member, reference in zip(split.members, references, strict=True):
            is_join = reference["path"].endswith(".yaml")  # A join is published as a metadataset of its own.
            if is_join:
                [join] = _read_metadataset_splits(plan, folder / reference["path"]).values()
                index = _find_join_index(plan, version, reference["path"])
                split.selections += _join_selections(plan, member["dataset"], index, join)
                split.joiners.append(join["joiner"])
            else:
                split.selections += _dataset_selections(plan, member["dataset"], folder, reference)
        splits[split_name] = split
    return splits


def _read_required(plan: Plan, address: Address) -> bytes:
    parent, name = posixpath.split(address.location)
    return plan.resources.storage.folder(parent).read_required(name)


def _read_metadataset_splits(plan: Plan, metadataset: Address) -> dict[str, Any]:
    splits: dict[str, Any] = yaml.safe_load(_read_required(plan, metadataset))["splits"]
    return splits


def _dataset_selections(
    plan: Plan, member: str, folder: Address, reference: dict[str, Any]
) -> Iterator[ShardSelection]:
    """Yield what Energon reads for a reference to a dataset, whose path is relative to `folder`."""
    dataset = read_prepared(folder / reference["path"], plan.resources.storage, reference.get("split_config"))
    shards = dataset.shards(reference["split_part"])
    if shards is None:
        raise RecipeError(f'{dataset.address.location} no longer has the split "{reference["split_part"]}". Run again.')
    if dataset.is_jsonl:  # It has no tar files to scan.
        return
    included_shards = [shard for shard in shards if shard not in dataset.excluded]
    excluded_keys = excluded_keys_by_shard(dataset.excluded)
    subset = reference.get("subset", {}).get("range")
    for part in ranges_in_subset(included_shards, dataset.counts, subset):
        sample_numbers = range(part.start, part.end)
        yield ShardSelection(member, dataset.address / part.shard, sample_numbers, excluded_keys[part.shard])


def _find_join_index(plan: Plan, version: str, join_path: str) -> Address:
    """Return the index of a join, which is the only file in the folder that Energon calls the join's cache."""
    files: dict[str, str] = read_version_json(plan, version, CHECKSUMS_FILE)["files"]
    [index_path] = [path for path in files if path.startswith(f"{join_path}.cache/")]
    return version_address(plan, version) / index_path


def _join_selections(plan: Plan, member: str, index: Address, join: dict[str, Any]) -> Iterator[ShardSelection]:
    """Yield what Energon reads from each of the datasets that a join is made of."""
    references = list(join["join"].values()) if isinstance(join["join"], dict) else join["join"]
    index_values = np.frombuffer(_read_required(plan, index), "<i8", offset=JOIN_INDEX_HEADER.size)
    joined_samples = index_values.reshape(-1, len(references), JOIN_INDEX_FIELDS)
    if subset := join.get("subset", {}).get("range"):
        start, end = subset
        joined_samples = joined_samples[start:end]

    join_folder = index / "../.."
    for column, reference in enumerate(references):
        dataset = read_prepared(join_folder / reference["path"], plan.resources.storage)
        by_shard_position = joined_samples[:, column, 0].argsort(kind="stable")
        shard_positions = joined_samples[by_shard_position, column, 0]
        offsets = joined_samples[by_shard_position, column, 1]
        for position, shard in enumerate(dataset.splits[reference["split_part"]]):
            first, last = np.searchsorted(shard_positions, [position, position + 1])
            if first < last:
                all_samples = range(dataset.counts[shard])
                yield ShardSelection(member, dataset.address / shard, all_samples, set(), offsets[first:last])
