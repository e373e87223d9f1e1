"""The files in a dataset's version folder."""

import json
import posixpath
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from dj_assets.energon.index_writer import write_index
from dj_assets.energon.sample_types import sample_type_files
from dj_assets.energon.shard_facts import ShardFacts
from dj_assets.energon.yaml_files import energon_yaml
from dj_assets.publish import megatron
from dj_assets.publish.version_writer import VersionWriter
from dj_assets.recipe import ShardsConfig
from dj_assets.store.records import Blob, Result

ENERGON_LAYOUT = "7.4.1"
USUAL_SPLITS = ("train", "val", "test")
"""Energon's tools ask for these, and skip those that are listed as empty."""


def info_json(counts: Mapping[str, int]) -> str:
    return json.dumps({"energon_version": ENERGON_LAYOUT, "shard_counts": counts}, indent=2)


def index_uuid(folder: str) -> str:
    return str(uuid.UUID(bytes=xxhash.xxh3_128_digest(folder.encode())))


class DatasetVersionWriter(VersionWriter):
    def write_energon(self, pieces: Sequence[Result], settings: ShardsConfig) -> None:
        """`.nv-meta`, as `energon prepare` would write it, and a list of shards for each split."""
        shards = [(shard, piece) for piece in pieces for shard in piece.facts_as(ShardFacts)["shards"]]
        parts = shards[0][1].facts_as(ShardFacts)["parts"] if shards else ["txt"]
        counts, splits = {}, defaultdict(list)
        for shard, _ in shards:
            path = posixpath.relpath(shard["path"], self.folder)
            counts[path] = shard["samples"]
            splits[shard["split"]].append(path)
        for split, paths in splits.items():
            self.put(f"{split}.txt", "".join(f"{path}\n" for path in paths))
        if settings.index:
            places = (self.task.read(piece.table(shard["index"])) for shard, piece in shards)
            inputs = ["index", ENERGON_LAYOUT, list(counts)]  # A shard's name stands for all that is in it.
            self.once(".nv-meta/index.sqlite", inputs, lambda draft: write_index(draft, places, parts))
            self.put(".nv-meta/index.uuid", index_uuid(self.folder))
        for name, text in sample_type_files([piece.facts for _, piece in shards], settings.crude).items():
            self.put(f".nv-meta/{name}", text)
        listed = {split: splits.get(split, []) for split in (*USUAL_SPLITS, *splits)}
        self.put(".nv-meta/split.yaml", energon_yaml({"exclude": [], "split_parts": listed}))
        self.put(".nv-meta/.info.json", info_json(counts))

    def write_formats(self, exports: Sequence[Result]) -> None:
        """Each piece left files named `<split>.<extension>`."""
        found: dict[str, list[Blob]] = defaultdict(list)
        for export in exports:
            for name, blob in export.files.items():
                found[name].append(blob)
        for name, blobs in found.items():
            split, extension = name.split(".", 1)
            if extension in ("parquet", "jsonl", "tsv"):
                for number, blob in enumerate(blobs):
                    self.link(f"{extension}/{split}/{number:05}.{extension}", blob)
            elif extension != "lengths":
                drafts = {"bin": self.task.draft(), "idx": self.task.draft()}
                megatron.join(
                    self.task.output, blobs, found[f"{split}.lengths"], extension, drafts["bin"], drafts["idx"]
                )
                for suffix, draft in drafts.items():
                    self.place(f"megatron/{split}.{suffix}", draft)

    def write_counts(self, splits: Mapping[str, Any]) -> None:
        self.put_json("counts.json", {"splits": splits})
