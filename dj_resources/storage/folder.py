"""`Folder`, the interface that disks and buckets share, and `Entry`, which describes one file in it."""

import os
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dj_resources.compute import read_ahead
from dj_resources.errors import FileGone, UserError

UNREACHABLE = "unreachable"
"""The stamp of a symbolic link whose target is missing."""

BUFFER_BYTES = 1 << 16
"""For files that are written. Naming a size also saves `open` a system call."""

_draft_names = random.Random()
"""Unlike `uuid4`, this makes no system call, at which a thread would lose the GIL."""
os.register_at_fork(after_in_child=_draft_names.seed)


def draft_name() -> str:
    return _draft_names.getrandbits(128).to_bytes(16).hex()


class Entry(NamedTuple):
    """What a listing says about one file."""

    path: str
    """The path relative to the folder."""
    size: int
    """The size in bytes."""
    stamp: str
    """A string that changes whenever the content may have changed, which reveals an edit without reading the file.

    It is `size:mtime:ctime` on a disk. In a bucket it is the size and the store's checksum or version.
    """
    settled: bool = True
    """False if a write could leave the stamp unchanged, because the file was written within the last tick of the
    file system's clock, or because its store gives no version."""
    is_checksum: bool = False
    """Whether the stamp identifies the content, so that it can stand in for a hash of it."""
    is_linked: bool = False
    """Whether the file has more than one hard link."""
    written: int = 0
    """When the file was last written or moved into place, in nanoseconds by the storage's clock, or 0 if unknown."""
    is_symlink: bool = False
    """Whether the path's last part is a symbolic link. Only `Folder.walk` sets it."""
    checksum_stamp: str = ""
    """A second stamp, from a checksum that `Folder.stat` is given and a listing is not. It is usually empty."""
    is_gzip_encoded: bool = False
    """Whether the listing says that it is stored with `Content-Encoding: gzip`. Only GCS's listings say so."""

    def matches_stamp(self, stamp: str) -> bool:
        """Return whether the file is unchanged since it had this stamp.

        Adding a hard link changes a file's ctime and not its content, so the ctime of a linked file is ignored.
        """
        if stamp == self.stamp or (self.checksum_stamp and stamp == self.checksum_stamp):
            return True
        return self.is_linked and _without_ctime(stamp) == _without_ctime(self.stamp)


def _without_ctime(stamp: str) -> str:
    return stamp.rpartition(":")[0]


def size_mismatch_error(location: str, listed_size: int, bytes_read: int) -> UserError:
    """Return the error for a file that has not changed, and whose content is not as long as its listing says."""
    amount = "more" if bytes_read > listed_size else f"only {bytes_read:,}"
    return UserError(
        f"{location} is listed with {listed_size:,} bytes, but {amount} were read. A proxy or a mounted file system may"
        " be compressing or unpacking it on the way. Read it from its own storage, or copy it to a disk."
    )


class Folder(ABC):
    """A tree of files, addressed by relative paths with forward slashes.

    Writes are atomic: a file is first written as a local temporary file, called a draft, and then moved into place, so
    a reader sees it whole or not at all. The exceptions are `append`, `overwrite_in_place`, and `create` on a disk.
    """

    location: str
    """The folder's own path or URL."""
    parallel_requests: int = 1
    """How many small requests are worth making at once. It is above 1 where each one waits on a network."""
    can_append: bool = False
    """Whether `append` is supported."""
    keeps_checksums: bool = False
    """Whether the storage detects damaged files by itself, so that readers need not check them."""

    def locate(self, path: str) -> str:
        """Return the full path or URL of a file in this folder."""
        return f"{self.location.rstrip('/')}/{path}"

    @abstractmethod
    def child(self, path: str) -> "Folder":
        """Return a subfolder, which does not have to exist yet."""

    @abstractmethod
    def walk(self, include: Callable[[str], bool]) -> Iterator[Entry]:
        """Yield every file below this folder, in no particular order.

        `include` is called with the relative path of each file and subfolder. Where it returns False, that file, or
        everything in that subfolder, is skipped.
        """

    def walk_pattern(self, include: Callable[[str], bool], name_starts: Sequence[str]) -> Iterator[Entry]:
        """Like `walk`, but spare a bucket the listing of what is not included.

        `name_starts` has what every included name begins with at the first level, at the second, and so on.
        """
        return self.walk(include)

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """Return the entry of a file, or None if the path is missing or is a folder."""

    @abstractmethod
    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        """Open a file, to read the bytes that its `Entry` counts. Those are compressed if the object is stored so.

        If the file's `size` is given, a content of another length raises `UserError`, and a bucket saves a request.
        `until` is the offset at which a bucket stops reading ahead. Reading past it still works.
        """

    @abstractmethod
    def scratch(self) -> Path:
        """Return a local directory for drafts and other temporary files."""

    @abstractmethod
    def move_into_place(self, draft: Path, path: str) -> None:
        """Move a finished draft to a path in this folder, replacing any file that is there."""

    @abstractmethod
    def copy(self, source: str, path: str, size: int) -> None:
        """Copy a file of `size` bytes within this folder. The copy may be a hard link, so neither may be edited."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write a file unless it exists, and return whether it was written. Of several racing callers, one wins."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file. It is not an error if the file is missing."""

    def append(self, path: str, data: bytes) -> None:
        """Add to the end of a file, and return once the data would survive a crash. It requires `can_append`."""
        raise NotImplementedError

    def overwrite_in_place(self, path: str, data: bytes) -> None:
        """Write a small file as cheaply as possible, such as a heartbeat.

        Unlike with `write`, a reader may see a mix of the old and the new content, and a crash may lose the write.
        """
        self.write(path, data)

    def prune(self, path: str) -> None:  # noqa: B027 (a bucket has no folders)
        """Remove the empty folders at and below a path."""

    def draft(self) -> Path:
        """Return an unused local path, at which to write a file for `move_into_place`."""
        return self.scratch() / draft_name()

    def last_seen(self, path: str) -> Entry | None:
        """Like `stat`, but a bucket may save the request, and give the entry as this object last saw or wrote it."""
        return self.stat(path)

    def size(self, path: str) -> int | None:
        """Return the size of a file in bytes, or None if it is missing."""
        entry = self.stat(path)
        return entry.size if entry else None

    def find_changed(self, stamps: Mapping[str, str]) -> set[str]:
        """Return those of these paths that are missing, or that have changed since they had these stamps."""
        entries = read_ahead(self.stat, stamps, self.parallel_requests)
        return {
            path
            for (path, stamp), entry in zip(stamps.items(), entries, strict=True)
            if entry is None or not entry.matches_stamp(stamp)
        }

    def read(self, path: str) -> bytes | None:
        """Return the content of a file, or None if it is missing."""
        try:
            with self.open(path) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def read_range(self, path: str, start: int, end: int) -> bytes | None:
        """Return a file's bytes from the offset `start` up to `end`, and read no others. A missing file gives None."""
        try:
            with self.open(path) as file:
                file.seek(start)
                return file.read(max(end - start, 0))
        except FileNotFoundError:
            return None

    def read_required(self, path: str) -> bytes:
        """Return the content of a file that was there a moment ago. Raise `FileGone` if it has gone."""
        data = self.read(path)
        if data is None:
            raise FileGone(f"{self.locate(path)} was deleted or moved while it was in use. Run the command again.")
        return data

    def read_unchanged(self, entry: Entry) -> bytes | None:
        """Return the bytes that `open` gives for a listed file, or None if it has changed or gone since then."""
        data = self._read_stored(entry.path)
        current = self.stat(entry.path)  # After the read, to catch a change during it too.
        if data is None or current is None or current.stamp != entry.stamp:
            return None
        if len(data) != entry.size:
            raise size_mismatch_error(self.locate(entry.path), entry.size, len(data))
        return data

    def _read_stored(self, path: str) -> bytes | None:
        """Like `read`, but leave an object compressed if it is stored so."""
        return self.read(path)

    def write_unless_same(self, path: str, data: bytes) -> None:
        """Write a small file atomically, but leave it untouched if it has this content already."""
        if self.read(path) != data:
            self.write(path, data)

    def write(self, path: str, data: bytes) -> None:
        """Write a file atomically, replacing any that is there."""
        draft = self.draft()
        try:
            with open(draft, "wb", BUFFER_BYTES) as file:
                file.write(data)
            self.move_into_place(draft, path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            error.filename = self.locate(path)  # The draft's random name would tell the user nothing.
            raise
