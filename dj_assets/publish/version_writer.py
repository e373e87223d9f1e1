"""Fills a version's folder, and lists each file's checksum."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dj_assets.engine.task import TaskContext
from dj_assets.publish.step import PublishStep
from dj_assets.store.blobs import move_blob, put_blob
from dj_assets.store.hashing import hash_file, hash_json
from dj_assets.store.notes import FORMAT
from dj_assets.store.records import Blob, Result, is_intact, load_result, save_result

CHECKSUMS, CARD = "checksums.json", "README.md"


class VersionWriter:
    """Small files wait for `finish`, so that a mistake found halfway leaves no stray ones."""

    def __init__(self, task: TaskContext, folder: str) -> None:
        self.task, self.folder = task, folder
        self._files, self._waiting = task.result.files, dict[str, bytes]()

    def put(self, name: str, content: str | bytes) -> None:
        self._waiting[name] = content.encode() if isinstance(content, str) else content

    def put_json(self, name: str, note: dict[str, Any]) -> None:
        self.put(name, json.dumps({"format": FORMAT, **note}, indent=2) + "\n")

    def place(self, name: str, draft: Path) -> None:
        self._files[name] = move_blob(self.task.output, draft, f"{self.folder}/{name}")

    def link(self, name: str, blob: Blob) -> None:
        output, path = self.task.output, f"{self.folder}/{name}"
        if not blob.digest:  # From a store that kept none.
            with output.open(blob.path) as file:
                blob = blob._replace(digest=hash_file(file))
        self._files[name] = blob._replace(path=path)
        if not is_intact(output, self._files[name]):
            output.copy(blob.path, path)

    def once(self, name: str, inputs: Any, write: Callable[[Path], Any]) -> Any:
        """A costly file, taken from an earlier version that had the same inputs. Gives what `write` gave, as JSON."""
        fingerprint = hash_json([PublishStep.version, inputs])
        if earlier := load_result(self.task.output, "version_file", fingerprint):
            self.link(name, earlier.files["file"])
            found = earlier.facts["found"]
        else:
            found = write(draft := self.task.draft())
            self.place(name, draft)
        # It names the newest copy, which is the last to be collected.
        record = Result(files={"file": self._files[name]}, facts={"found": found})
        save_result(self.task.output, "version_file", fingerprint, record)
        return found

    def finish(self, card: str, members: Sequence[str] = ()) -> None:
        """`members` are the other versions that this one reads. Shards need no checksum, since their name is one."""
        self.put(CARD, card)
        self._write_waiting()
        listed = {"algorithm": "xxh3_128", "files": {name: self._files[name].digest for name in sorted(self._files)}}
        self.put_json(CHECKSUMS, listed | ({"members": members} if members else {}))
        self._write_waiting()

    def _write_waiting(self) -> None:
        for name, data in self._waiting.items():
            self._files[name] = put_blob(self.task.output, data, f"{self.folder}/{name}")
        self._waiting.clear()
