"""The small files in `.nv-meta`, the folder that makes a set of shards a dataset for the loader Energon.

`.info.json` counts each shard's samples. A split file lists the shards of each split, and the exclusions. An exclusion
is the path of a shard, or `<shard>/<key>` for a single sample.
"""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import xxhash

from dj_assets.energon.yaml_files import energon_yaml

META_FOLDER = ".nv-meta"
INFO_FILE = ".info.json"
CONFIG_FILE = "dataset.yaml"
SPLIT_YAML_FILE = "split.yaml"
SPLIT_JSON_FILE = "split.json"
INDEX_FILE = "index.sqlite"
INDEX_UUID_FILE = "index.uuid"

LAYOUT_VERSION = "7.4.1"
"""The version of Energon whose `prepare` command writes the files as they are written here."""
OFFSET_BYTES = 8
"""The size of each number in a shard's `.idx` file, which has the byte offset of each sample and of the last one's
end."""
USUAL_SPLITS = ("train", "val", "test")
"""Energon's tools ask every dataset for these splits, and skip those that are listed as empty."""


def info_json(samples_by_shard: Mapping[str, int]) -> str:
    return json.dumps({"energon_version": LAYOUT_VERSION, "shard_counts": samples_by_shard}, indent=2)


def index_uuid(folder: str) -> str:
    """Return the id of a dataset's index. Energon draws one at random, but this one is the same in every run."""
    return str(uuid.UUID(bytes=xxhash.xxh3_128_digest(folder.encode())))


def split_yaml(shards_by_split: Mapping[str, list[str]]) -> str:
    """Return the split file of a dataset that excludes nothing, and whose shards are named by their hashes."""
    # PyYAML would take a second for every 20,000 shards, so it only writes the splits' names.
    lines = ["exclude: []", "split_parts:"]
    for split in dict.fromkeys([*USUAL_SPLITS, *shards_by_split]):
        shards = shards_by_split.get(split, [])
        empty_list = energon_yaml({split: []}).strip()
        lines.append(f"  {empty_list.removesuffix(' []') if shards else empty_list}")
        lines += [f"  - {shard}" for shard in shards]
    return "\n".join(lines) + "\n"


def split_json(shards_by_split: Mapping[str, Sequence[str]], exclusions: Iterable[str]) -> str:
    """Return a split file with exclusions. The paths and keys may have any characters."""
    split_parts = {split: [escape_braces(shard) for shard in shards] for split, shards in shards_by_split.items()}
    exclude = sorted(map(escape_braces, exclusions))
    return json.dumps({"split_parts": split_parts, "exclude": exclude}, indent=2) + "\n"


def expand_braces(patterns: Iterable[str]) -> list[str]:
    """Return the names that the entries of a split file stand for. An entry may be `shard-{000..127}.tar`."""
    names: list[str] = []
    for pattern in patterns:
        if "{" in pattern or "\\" in pattern:
            from braceexpand import braceexpand

            names += braceexpand(pattern)
        else:
            names.append(pattern)
    return names


def escape_braces(name: str) -> str:
    """Return the entry of a split file that stands for exactly this name."""
    return re.sub(r"[\\{}]", r"\\\g<0>", name)


def parse_exclusion(exclusion: str) -> tuple[str, str | None]:
    """Return the shard and the sample's key. The key is None if the exclusion is of a whole shard."""
    stem, separator, key = exclusion.partition(".tar/")
    return (f"{stem}.tar", key) if separator else (exclusion, None)


def excluded_keys_by_shard(exclusions: Iterable[str]) -> dict[str, set[str]]:
    """Return the keys of the single samples that are excluded. Looking up any other shard gives an empty set."""
    keys_by_shard = defaultdict(set)
    for exclusion in exclusions:
        shard, key = parse_exclusion(exclusion)
        if key:
            keys_by_shard[shard].add(key)
    return keys_by_shard
