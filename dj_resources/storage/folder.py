"""What the rest of the code may ask of storage."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

UNREACHABLE = "unreachable"
"""The stamp of a link whose target is gone."""


class Entry(NamedTuple):
    """A file in a listing."""

    path: str
    size: int
    stamp: str
    """Changes when the content may have changed."""
    settled: bool = True
    """False while the file is so new that another write could leave the stamp as it is."""
    is_checksum: bool = False
    """Whether the stamp follows from the content."""
    is_linked: bool = False
    """Whether it has a second name. Giving it one changed the last part of its stamp."""
    written: int = 0
    """When it was last written or put in place, in nanoseconds by the storage's clock. 0 where that is not known."""

    def is_as(self, stamp: str) -> bool:
        return stamp == self.stamp or (self.is_linked and stamp.rpartition(":")[0] == self.stamp.rpartition(":")[0])


class Folder(ABC):
    """A tree of files, addressed by relative paths with forward slashes. A file appears whole or not at all."""

    location: str
    lookups: int = 1
    """How many small requests are worth making at once."""
    can_append: bool = False
    keeps_checksums: bool = False
    """Whether the storage itself notices damage."""

    def locate(self, path: str) -> str:
        return f"{self.location.rstrip('/')}/{path}"

    @abstractmethod
    def child(self, path: str) -> "Folder": ...

    @abstractmethod
    def walk(self, enter: Callable[[str], bool]) -> Iterator[Entry]:
        """Every file below this folder. Files and subfolders that `enter` refuses are passed over."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """None unless there is a file at this path."""

    @abstractmethod
    def open(self, path: str, size: int | None = None, until: int | None = None) -> BinaryIO:
        """A known size saves a request. Nothing is fetched ahead past `until`."""

    @abstractmethod
    def scratch(self) -> Path:
        """A local directory for files that are still being written."""

    @abstractmethod
    def adopt(self, draft: Path, path: str) -> None:
        """Move a finished file from `scratch` into place, replacing any that is there."""

    @abstractmethod
    def copy(self, source: str, path: str) -> None:
        """Give a file that will never change a second name."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write a file unless there is one. Of several callers, exactly one gets True."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def append(self, path: str, data: bytes) -> None:
        """Add to the end of a file, durably. Only where `can_append` says so."""
        raise NotImplementedError

    def renew(self, path: str, data: bytes) -> None:
        """Like `write`, for a sign of life: it need not outlast a crash, and a reader may see old and new mixed."""
        self.write(path, data)

    def prune(self, path: str) -> None:  # noqa: B027 (a bucket has no folders)
        """Remove the empty folders at and below a path."""

    def draft(self) -> Path:
        return self.scratch() / uuid.uuid4().hex

    def size(self, path: str) -> int | None:
        entry = self.stat(path)
        return entry.size if entry else None

    def read(self, path: str) -> bytes | None:
        try:
            with self.open(path) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def read_unchanged(self, entry: Entry) -> bytes | None:
        """None if the file is no longer as it was listed."""
        data, now = self.read(entry.path), self.stat(entry.path)
        return data if now and now.stamp == entry.stamp else None

    def write(self, path: str, data: bytes) -> None:
        draft = self.draft()
        try:
            draft.write_bytes(data)
            self.adopt(draft, path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            error.filename = self.locate(path)
            raise
