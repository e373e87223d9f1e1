"""Writes the files of a version, which is a published folder that never changes, and lists their checksums.

A blob is a file in the store, a draft is a temporary local file, and the card is the version's README.md.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from dj_assets.engine.task import TaskContext
from dj_assets.publish.step import PublishStep
from dj_assets.store.blobs import move_blob, put_blob
from dj_assets.store.hashing import hash_file, hash_json
from dj_assets.store.notes import FORMAT
from dj_assets.store.records import Blob, Result, is_intact, load_result, save_result

CHECKSUMS_FILE = "checksums.json"
CARD_FILE = "README.md"
REUSABLE_FILE_RECORDS = "version_file"
"""The folder of records that say which version has a file that was made from certain inputs."""

Summary = TypeVar("Summary")


class VersionWriter:
    """Adds files to a version's folder and to the task's result. Each `name` is a path inside that folder."""

    def __init__(self, task: TaskContext, folder: str) -> None:
        self.task = task
        self.folder = folder
        """The version's folder, relative to the output."""
        self._files = task.result.files
        self._pending: dict[str, bytes] = {}

    def add_file(self, name: str, content: str | bytes) -> None:
        """Add a small file. It is written by `finish`, so that an error halfway leaves no stray files."""
        self._pending[name] = content.encode() if isinstance(content, str) else content

    def add_json(self, name: str, document: Mapping[str, Any]) -> None:
        """Add a small JSON file, marked with the store's format."""
        self.add_file(name, json.dumps({"format": FORMAT, **document}, indent=2) + "\n")

    def move_draft(self, name: str, draft: Path) -> None:
        """Move a temporary local file into the version."""
        self._files[name] = move_blob(self.task.output, draft, f"{self.folder}/{name}")

    def copy_blob(self, name: str, blob: Blob) -> None:
        """Copy a stored file into the version, unless it is there already."""
        output = self.task.output
        if not blob.digest:  # Some records of format 1 have none.
            with output.open(blob.path) as file:
                blob = blob._replace(digest=hash_file(file))
        copy = blob._replace(path=f"{self.folder}/{name}")
        self._files[name] = copy
        if not is_intact(output, copy):
            output.copy(blob.path, copy.path, blob.size)

    def write_or_reuse(self, name: str, inputs: Any, write: Callable[[Path], Summary]) -> Summary:
        """Add a file that is costly to make, by copying it from an earlier version that had the same `inputs`.

        If there is none, `write` is called with a temporary path. What it returns is stored as JSON and returned, now
        and whenever the file is reused.
        """
        fingerprint = hash_json([PublishStep.version, inputs])
        earlier = load_result(self.task.output, REUSABLE_FILE_RECORDS, fingerprint)
        if earlier:
            self.copy_blob(name, earlier.files["file"])
            summary = cast(Summary, earlier.facts["found"])
        else:
            draft = self.task.draft()
            summary = write(draft)
            self.move_draft(name, draft)
        # The record is always saved, so that it names the newest copy, which garbage collection removes last.
        record = Result(files={"file": self._files[name]}, facts={"found": summary})
        save_result(self.task.output, REUSABLE_FILE_RECORDS, fingerprint, record)
        return summary

    def finish(self, card_text: str, member_versions: Sequence[str] = ()) -> None:
        """Write the small files, the card and the checksums.

        `member_versions` are the folders of the dataset versions that a blend names. Shards are not among the
        checksums, because each shard is named by its own checksum.
        """
        self.add_file(CARD_FILE, card_text)
        self._write_pending()
        digests = {name: self._files[name].digest for name in sorted(self._files)}
        checksums: dict[str, Any] = {"algorithm": "xxh3_128", "files": digests}
        if member_versions:
            checksums["members"] = member_versions
        self.add_json(CHECKSUMS_FILE, checksums)
        self._write_pending()

    def _write_pending(self) -> None:
        for name, content in self._pending.items():
            self._files[name] = put_blob(self.task.output, content, f"{self.folder}/{name}")
        self._pending.clear()
