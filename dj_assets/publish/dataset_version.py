"""Writes the files in a dataset's version folder. The shards lie outside that folder, so versions can share them.

A version is one published state of the dataset. It is put together from the stored result of each piece, a part of the
source. A blob is a stored file, and a draft is a temporary local one.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial

import pyarrow as pa

from dj_assets.energon import meta_files
from dj_assets.energon.index_writer import write_index
from dj_assets.energon.meta_files import META_FOLDER
from dj_assets.energon.sample_types import common_parts, sample_type_files
from dj_assets.energon.shard_facts import GroupCounts, ShardFacts, SplitCounts
from dj_assets.natural_order import natural_order
from dj_assets.publish import megatron
from dj_assets.publish.chat_files import publish_chat_files
from dj_assets.publish.datasets_card import ChatExport
from dj_assets.publish.groups import GROUPS_FILE, shards_by_group
from dj_assets.publish.version_writer import VersionWriter
from dj_assets.store.records import Blob, Result

ROW_FORMATS = ("parquet", "jsonl", "tsv")


class DatasetVersionWriter(VersionWriter):
    def write_energon(self, shard_results: Sequence[Result], is_crude: bool, with_index: bool) -> None:
        """Write `.nv-meta` as `energon prepare` would, and `<split>.txt`, which lists each split's shards."""
        all_facts = [result.facts_as(ShardFacts) for result in shard_results]
        pieces = [facts for facts in all_facts if facts["shards"]]
        relative_directory = cache(partial(posixpath.relpath, start=self.folder))
        samples_by_shard = {}
        shards_by_split = defaultdict(list)
        for piece in pieces:
            for shard in piece["shards"]:
                directory, _, name = shard["path"].rpartition("/")
                path = f"{relative_directory(directory)}/{name}"
                samples_by_shard[path] = shard["samples"]
                shards_by_split[shard["split"]].append(path)

        for split, paths in shards_by_split.items():
            self.add_file(f"{split}.txt", "".join(f"{path}\n" for path in paths))
        if with_index:
            self._write_index(shard_results, list(samples_by_shard), common_parts(pieces))
        files = sample_type_files(pieces, is_crude)
        files[meta_files.SPLIT_YAML_FILE] = meta_files.split_yaml(shards_by_split)
        files[meta_files.INFO_FILE] = meta_files.info_json(samples_by_shard)
        for name, text in files.items():
            self.add_file(f"{META_FOLDER}/{name}", text)

    def _write_index(self, shard_results: Sequence[Result], shard_paths: list[str], parts: Sequence[str]) -> None:
        def positions_by_shard() -> Iterator[Iterator[pa.RecordBatch]]:
            for result in shard_results:
                for shard in result.facts_as(ShardFacts)["shards"]:
                    yield self.task.read(result.table(shard["index"]))

        inputs = ["index", meta_files.LAYOUT_VERSION, shard_paths]  # A shard is named by the hash of its content.
        self.write_or_reuse(
            f"{META_FOLDER}/{meta_files.INDEX_FILE}",
            inputs,
            lambda draft: write_index(draft, positions_by_shard(), parts),
        )
        self.add_file(f"{META_FOLDER}/{meta_files.INDEX_UUID_FILE}", meta_files.index_uuid(self.folder))

    def write_formats(self, export_results: Sequence[Result]) -> ChatExport | None:
        """Publish the files that the export step made for each piece, and describe them if they have conversations.

        They are named `<split>.<extension>`, with a number after that if there are several. For Megatron's format a
        piece has two: the tokens, whose extension is their type, such as `uint16`, and the documents' lengths, whose
        extension is `lengths`.
        """
        blobs_by_extension: dict[str, dict[str, list[Blob]]] = defaultdict(lambda: defaultdict(list))
        for result in export_results:
            for name in sorted(result.files, key=natural_order):
                split, extension, *_ = name.split(".")
                blobs_by_extension[extension][split].append(result.files[name])

        chat_export = None
        if any(result.facts_as(ShardFacts).get("exports_chats") for result in export_results):
            parquet_blobs = blobs_by_extension.pop("parquet", {})
            jsonl_blobs = blobs_by_extension.pop("jsonl", {})
            chat_export = publish_chat_files(self, parquet_blobs, jsonl_blobs)
        lengths = blobs_by_extension.pop("lengths", {})
        for extension, blobs_by_split in blobs_by_extension.items():
            for split, blobs in blobs_by_split.items():
                if extension in ROW_FORMATS:
                    for number, blob in enumerate(blobs):
                        self.copy_blob(f"{extension}/{split}/{number:05}.{extension}", blob)
                else:
                    self._write_megatron(split, blobs, lengths[split], token_dtype=extension)
        return chat_export

    def _write_megatron(self, split: str, tokens: Sequence[Blob], lengths: Sequence[Blob], token_dtype: str) -> None:
        tokens_draft = self.task.draft()
        index_draft = self.task.draft()
        megatron.write_tokens(tokens_draft, self.task.output, tokens)
        megatron.write_token_index(index_draft, self.task.output, lengths, token_dtype)
        self.move_draft(f"megatron/{split}.bin", tokens_draft)
        self.move_draft(f"megatron/{split}.idx", index_draft)

    def write_counts(self, counts: SplitCounts, groups: GroupCounts) -> None:
        self.add_json("counts.json", {"splits": counts, "groups": groups} if groups else {"splits": counts})

    def write_groups(self, shard_results: Sequence[Result], field: str) -> None:
        self.add_json(GROUPS_FILE, {"field": field, "groups": shards_by_group(shard_results, self.folder)})
