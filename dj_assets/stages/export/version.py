"""The files in a dataset's version folder."""

import json
import posixpath
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash
import yaml

from dj_assets.plan.job import Job
from dj_assets.recipe import Shards
from dj_assets.stages.export import megatron
from dj_assets.stages.export.index import write_index
from dj_assets.stages.export.sample_types import sample_type_files
from dj_assets.store.blobs import place, put
from dj_assets.store.records import FORMAT, Blob, Result

ENERGON_LAYOUT = "7.4.1"
USUAL_SPLITS = ("train", "val", "test")
"""Energon's tools ask for these, and skip those that are listed as empty."""


class Version:
    def __init__(self, job: Job, folder: str) -> None:
        self._job, self._folder = job, folder

    def _put(self, name: str, text: str) -> None:
        self._job.result.files[name] = put(self._job.output, text.encode(), f"{self._folder}/{name}")

    def link(self, name: str, blob: Blob) -> None:
        path = f"{self._folder}/{name}"
        if self._job.output.size(path) != blob.size:
            self._job.output.copy(blob.path, path)
        self._job.result.files[name] = Blob(path, blob.size)

    def write_energon(self, pieces: Sequence[Result], settings: Shards) -> None:
        """`.nv-meta`, as `energon prepare` would write it, and a list of shards for each split."""
        shards = [(shard, piece) for piece in pieces for shard in piece.facts["shards"]]
        parts = shards[0][1].facts["parts"] if shards else ["txt"]
        counts, splits = {}, defaultdict(list)
        for shard, _ in shards:
            path = posixpath.relpath(shard["path"], self._folder)
            counts[path] = shard["samples"]
            splits[shard["split"]].append(path)
        for split, paths in splits.items():
            self._put(f"{split}.txt", "".join(f"{path}\n" for path in paths))
        if settings.index:
            draft = self._job.draft()
            write_index(draft, (self._job.read(piece.table(shard["index"])) for shard, piece in shards), parts)
            name = ".nv-meta/index.sqlite"
            self._job.result.files[name] = place(self._job.output, draft, f"{self._folder}/{name}")
            self._put(".nv-meta/index.uuid", str(uuid.UUID(bytes=xxhash.xxh3_128_digest(self._folder.encode()))))
        for name, text in sample_type_files([piece.facts for _, piece in shards], settings.crude).items():
            self._put(f".nv-meta/{name}", text)
        listed = {split: splits.get(split, []) for split in (*USUAL_SPLITS, *splits)}
        self._put(".nv-meta/split.yaml", yaml.safe_dump({"split_parts": listed, "exclude": []}))
        self._put(
            ".nv-meta/.info.json", json.dumps({"energon_version": ENERGON_LAYOUT, "shard_counts": counts}, indent=2)
        )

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
                drafts = {"bin": self._job.draft(), "idx": self._job.draft()}
                megatron.join(
                    self._job.output, blobs, found[f"{split}.lengths"], extension, drafts["bin"], drafts["idx"]
                )
                for suffix, draft in drafts.items():
                    target = f"megatron/{split}.{suffix}"
                    self._job.result.files[target] = place(self._job.output, draft, f"{self._folder}/{target}")

    def write_counts(self, splits: Mapping[str, Any]) -> None:
        self._put("counts.json", json.dumps({"format": FORMAT, "splits": splits}, indent=2) + "\n")
