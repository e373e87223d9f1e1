"""Writes blobs: files in the store whose path only ever has one content, usually because it is the content's hash.

The store is the results that are kept in the output folder, which is `folder` here. A blob that is already there and
undamaged is never written again. A *draft* is a local file that is being written.
"""

from pathlib import Path
from typing import Any, Self

import xxhash

from dj_assets.store.hashing import hash_bytes, hash_file
from dj_assets.store.records import Blob, is_intact
from dj_resources.storage import Folder
from dj_resources.storage.folder import BUFFER_BYTES

WORK_BLOBS = ".work/blobs"
"""The folder for the blobs of intermediate results."""


def move_blob(folder: Folder, draft: Path, path: str) -> Blob:
    """Store a draft at `path`, and remove the draft."""
    with draft.open("rb") as file:
        blob = Blob(path, draft.stat().st_size, hash_file(file))
    return _store_draft(folder, draft, blob)


def _store_draft(folder: Folder, draft: Path, blob: Blob) -> Blob:
    if is_intact(folder, blob):
        draft.unlink()
    else:
        folder.move_into_place(draft, blob.path)
    return blob


def put_blob(folder: Folder, data: bytes, path: str) -> Blob:
    """Store bytes at `path`."""
    blob = Blob(path, len(data), hash_bytes(data))
    if not is_intact(folder, blob):
        folder.write(path, data)
    return blob


def put_work_blob(folder: Folder, data: bytes, suffix: str = "") -> Blob:
    """Store bytes among the intermediate results, under their hash."""
    return put_blob(folder, data, f"{WORK_BLOBS}/{hash_bytes(data)}{suffix}")


class BlobWriter:
    """A file that is hashed as it is written. It is thrown away unless `finish` is called."""

    closed = False  # Arrow's writers read this attribute of any file.

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._draft = folder.draft()
        self._file = self._draft.open("wb", BUFFER_BYTES)
        self._hash = xxhash.xxh3_128()
        self._is_stored = False
        self.size = 0

    def write(self, data: Any) -> int:
        self._hash.update(data)
        written = self._file.write(data)
        self.size += written
        return written

    def finish(self, suffix: str = "", directory: str = WORK_BLOBS) -> Blob:
        """Store what was written as a blob in `directory`, named by its hash and then `suffix`."""
        self._file.close()
        digest = self._hash.hexdigest()
        blob = _store_draft(self._folder, self._draft, Blob(f"{directory}/{digest}{suffix}", self.size, digest))
        self._is_stored = True
        return blob

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._is_stored:
            self._draft.unlink(missing_ok=True)
        self._file.close()
