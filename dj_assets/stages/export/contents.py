"""Fills a version's folder, and notes a checksum for each file."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from dj_assets.plan.job import Job
from dj_assets.store.blobs import place, put
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import FORMAT, Blob, Result, load_result, save_result

CHECKSUMS, CARD = "checksums.json", "README.md"
NAMED_BY_CONTENT = re.compile(r"(?:^|/)([0-9a-f]{32})(?:\.\w+)?$")


def checksum(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


class Contents:
    def __init__(self, job: Job, folder: str) -> None:
        self.job, self.folder = job, folder
        self._checksums: dict[str, str] = {}

    def _note(self, name: str, blob: Blob, digest: str) -> None:
        self.job.result.files[name], self._checksums[name] = blob, digest

    def put(self, name: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        self._note(name, put(self.job.output, data, f"{self.folder}/{name}"), xxhash.xxh3_128_hexdigest(data))

    def put_json(self, name: str, note: dict[str, Any]) -> None:
        self.put(name, json.dumps({"format": FORMAT, **note}, indent=2) + "\n")

    def place(self, name: str, draft: Path) -> None:
        with draft.open("rb") as file:
            digest = checksum(file)
        self._note(name, place(self.job.output, draft, f"{self.folder}/{name}"), digest)

    def link(self, name: str, blob: Blob, digest: str | None = None) -> None:
        output, path = self.job.output, f"{self.folder}/{name}"
        if output.size(path) != blob.size:
            output.copy(blob.path, path)
        if digest is None and (named := NAMED_BY_CONTENT.search(blob.path)):
            digest = named[1]
        elif digest is None:
            with output.open(path) as file:
                digest = checksum(file)
        self._note(name, Blob(path, blob.size), digest)

    def once(self, name: str, inputs: Any, write: Callable[[Path], Any]) -> Any:
        """A costly file, taken from an earlier version that had the same inputs. Gives what `write` gave, as JSON."""
        output, fingerprint = self.job.output, hash_json(inputs)
        if earlier := load_result(output, "version_file", fingerprint):
            with output.open(earlier.files["file"].path) as file:
                is_whole = checksum(file) == earlier.facts["checksum"]
            if is_whole:
                self.link(name, earlier.files["file"], earlier.facts["checksum"])
                return earlier.facts["found"]
        found = write(draft := self.job.draft())
        self.place(name, draft)
        facts = {"checksum": self._checksums[name], "found": found}
        save_result(
            output, "version_file", fingerprint, Result(files={"file": self.job.result.files[name]}, facts=facts)
        )
        return found

    def finish(self, card: str, members: list[str] | None = None) -> None:
        """`members` are the other versions that this one reads. Shards need no checksum, since their name is one."""
        self.put(CARD, card)
        listed = {"algorithm": "xxh3_128", "files": dict(sorted(self._checksums.items()))}
        self.put_json(CHECKSUMS, listed | ({"members": members} if members else {}))
