"""Writes blobs: files in the store whose path only ever has one content, usually because it is the content's hash.

The store is the results that are kept in the output folder, which is `folder` here. A blob that is already there and
undamaged is never written again. A *draft* is a local file that is being written.
"""

from pathlib import Path
from typing import Any, BinaryIO, Self

import xxhash

from dj_assets.store.hashing import hash_bytes, hash_file
from dj_assets.store.records import Blob, is_intact
from dj_resources.storage import Folder
from dj_resources.storage.folder import BUFFER_BYTES

WORK_BLOBS = ".work/blobs"
"""The folder for the blobs of intermediate results."""
SMALL_BLOB_BYTES = 1 << 16
"""A blob of up to this size is written from memory, and read in one call."""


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
    if len(data) <= SMALL_BLOB_BYTES:
        folder.write_unless_same(path, data)
    elif not is_intact(folder, blob):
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
        self._start = bytearray()
        """What was written while it was small. After that it has a draft."""
        self._draft: Path | None = None
        self._file: BinaryIO | None = None
        self._hash = xxhash.xxh3_128()
        self.size = 0

    def write(self, data: Any) -> int:
        self._hash.update(data)
        view = memoryview(data)
        self.size += view.nbytes
        if self.size <= SMALL_BLOB_BYTES:
            self._start += view
        else:
            self._open_draft().write(view)
        return view.nbytes

    def _open_draft(self) -> BinaryIO:
        if self._file is None:
            self._draft = self._folder.draft()
            self._file = self._draft.open("wb", BUFFER_BYTES)
            self._file.write(self._start)
            self._start.clear()
        return self._file

    def finish(self, suffix: str = "", directory: str = WORK_BLOBS) -> Blob:
        """Store what was written as a blob in `directory`, named by its hash and then `suffix`."""
        digest = self._hash.hexdigest()
        path = f"{directory}/{digest}{suffix}"
        if self._file is None or self._draft is None:
            content = bytes(self._start)
            self._start.clear()  # A task keeps its writers until it ends, and may have thousands.
            return put_blob(self._folder, content, path)
        self._file.close()
        blob = _store_draft(self._folder, self._draft, Blob(path, self.size, digest))
        self._draft = None
        return blob

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._draft is not None:
            self._draft.unlink(missing_ok=True)
        if self._file is not None:
            self._file.close()
