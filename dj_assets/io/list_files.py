"""Private copies of the files that a rule names, such as lists of words and evaluation sets.

A list is hashed when a run starts, and read when a rule first needs it, which may be hours later. Reading a copy makes
sure that the rule gets the content that was hashed, and fetches a URL only once. Large copies are kept on disk.
"""

import gzip
import io
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple, cast

from dj_assets.io.source_file import SourceFile
from dj_assets.store.hashing import hash_file
from dj_resources.storage.sized_reader import SizedReader

MAX_BYTES_IN_MEMORY = 4 << 20


class ListFile(NamedTuple):
    name: str
    """The file's name in messages."""
    size: int
    open: Callable[[], BinaryIO]

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def content_hash(self) -> str:
        with self.open() as file:
            return hash_file(file)


def copy_files(files: Iterable[SourceFile]) -> list[ListFile]:
    """Return a copy of each file. Raise if one has changed or gone since it was listed."""
    spool = _Spool()
    copies = []
    for file in files:
        with file.open() as stream:
            # A user's own rule gets these bytes, and expects the file as it was before it was uploaded.
            content = cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if file.entry.is_gzip_encoded else stream
            start, end = spool.append(content)
        copies.append(ListFile(file.label, end - start, partial(spool.open, start, end)))
    return copies


class _Spool:
    """One temporary file that holds many copies end to end, so that they take a single file descriptor."""

    def __init__(self) -> None:
        self._file: IO[bytes] = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115 (the finalizer closes it)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, stream: BinaryIO) -> tuple[int, int]:
        """Copy a stream to the end, and return the offsets at which the copy starts and ends."""
        start = self._file.seek(0, io.SEEK_END)
        shutil.copyfileobj(stream, self._file)
        return start, self._file.tell()

    def open(self, start: int, end: int) -> BinaryIO:
        return io.BufferedReader(_SpoolReader(self, start, end))

    def read_at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class _SpoolReader(SizedReader):
    """Presents one copy in a spool as a file, with a position of its own."""

    def __init__(self, spool: _Spool, start: int, end: int) -> None:
        super().__init__(end - start)
        self._spool = spool
        self._start = start

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._size - self._position), 0)
        buffer[:size] = self._spool.read_at(self._start + self._position, size)
        self._position += size
        return size
