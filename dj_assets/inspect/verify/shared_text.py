"""Finds the samples of a held-out split, such as val or test, whose text is in the train split too.

Texts are compared by their hashes. A member is a dataset or a join that a split draws from, and a key is a sample's
name.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from dj_assets.blends.mixture import HELD_OUT_SPLITS
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.files import FileScan, SampleText, scan_shard
from dj_assets.inspect.verify.published import PublishedSplit

TRAIN = "train"
MAX_EXAMPLES = 3


class SharedSample(NamedTuple):
    """A held-out sample, and the first sample in train that has the same text."""

    dataset: str
    key: str
    train_dataset: str
    train_key: str


@dataclass(frozen=True)
class SharedText:
    """How many samples of a held-out split have a text that is in train too."""

    split: str
    split_samples: int
    shared_samples: int
    examples: list[SharedSample]
    has_text: bool
    """False if the split has nothing to compare, as when it holds a table's rows."""

    def warning(self) -> str:
        examples = "; ".join(
            f"{example.key} of {example.dataset} is {example.train_key} of {example.train_dataset}"
            for example in self.examples
        )
        share = f"{self.shared_samples:,} of the {self.split_samples:,} samples in {self.split}"
        return f"{share} have a text that is in train too: {examples}."


def scan_shards(
    plan: Plan, versions: Iterable[Mapping[str, PublishedSplit]], built_shards: set[str]
) -> dict[str, FileScan]:
    """Read every shard once, and return its scan by its location, with the texts that `find_shared_text` needs.

    `versions` has the splits of each version. `built_shards` are the locations of the shards that dj-assets wrote,
    which are read even if no split uses them. All others are external.
    """
    held_out_shards: set[str] = set()
    train_shards: set[str] = set()
    all_shards = set(built_shards)
    for splits in versions:
        for split in splits.values():
            all_shards |= split.shard_locations
        for name in _compared_splits(splits):
            held_out_shards |= splits[name].shard_locations
            train_shards |= splits[TRAIN].shard_locations

    def scan(shards: set[str], wanted_hashes: set[int] | None) -> dict[str, FileScan]:
        def scan_one(location: str) -> FileScan:
            return scan_shard(plan, location, is_external=location not in built_shards, wanted_hashes=wanted_hashes)

        locations = sorted(shards)
        return dict(zip(locations, plan.resources.compute.run_tasks(scan_one, locations), strict=True))

    # Held-out shards come first, so that a text in train is remembered only if a held-out shard has it too.
    scans = scan(held_out_shards, wanted_hashes=None)
    held_out_hashes: set[int] = set()
    for shard_scan in scans.values():
        held_out_hashes.update(text.text_hash for text in shard_scan.texts)
    scans |= scan(train_shards - held_out_shards, wanted_hashes=held_out_hashes)
    scans |= scan(all_shards - train_shards - held_out_shards, wanted_hashes=set())
    return scans


def find_shared_text(splits: Mapping[str, PublishedSplit], scans: Mapping[str, FileScan]) -> Iterator[SharedText]:
    """Compare each held-out split of one version with its train split. `scans` comes from `scan_shards`."""
    held_out_names = _compared_splits(splits)
    if not held_out_names:
        return
    train_samples: dict[int, tuple[str, str]] = {}
    for member, text in _texts_read_by(splits[TRAIN], scans):
        train_samples.setdefault(text.text_hash, (member, text.key))

    for name in held_out_names:
        shared: dict[tuple[str, str], SharedSample] = {}  # A sample that is read twice counts once.
        has_text = False
        for member, text in _texts_read_by(splits[name], scans):
            has_text = True
            if text.text_hash in train_samples:
                shared[member, text.key] = SharedSample(member, text.key, *train_samples[text.text_hash])
        examples = list(islice(shared.values(), MAX_EXAMPLES))
        yield SharedText(name, splits[name].samples, len(shared), examples, has_text)


def _compared_splits(splits: Mapping[str, PublishedSplit]) -> list[str]:
    """Return the names of the held-out splits. The list is empty if there is no train split to compare them with."""
    if TRAIN not in splits:
        return []
    return [name for name in splits if name in HELD_OUT_SPLITS]


def _texts_read_by(split: PublishedSplit, scans: Mapping[str, FileScan]) -> Iterator[tuple[str, SampleText]]:
    """Yield the scanned texts that a split really reads, each with the name of the member that reads it."""
    for selection in split.selections:
        texts = scans[selection.shard.location].texts
        if selection.joined_offsets is not None:
            is_joined = np.isin([text.offset for text in texts], selection.joined_offsets)
            texts = list(compress(texts, is_joined))
        for text in texts:
            if text.number in selection.sample_numbers and text.key not in selection.excluded_keys:
                yield selection.member, text
