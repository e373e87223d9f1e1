"""A file that was found in a listing, and a byte range of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from dj_resources.errors import UserError
from dj_resources.storage import Entry, Folder


@dataclass(slots=True, eq=False)
class SourceFile:
    name: str
    """Relative, so that a moved project has the same keys and partitions."""
    id: int
    """The hash of the name. Rows carry it as `_file`."""
    label: str
    """What to call it in a message."""
    folder: Folder
    entry: Entry

    @contextmanager
    def open(self, until: int | None = None) -> Iterator[BinaryIO]:
        """Fails on leaving if it is no longer the file that was listed, which also explains a failure to read it."""
        try:
            with self.folder.open(self.entry.path, self.entry.size, until) as stream:
                yield stream
        except (UserError, OSError):
            self._check_unchanged()
            raise
        self._check_unchanged()

    def read(self) -> bytes:
        if (data := self.folder.read_unchanged(self.entry)) is None:
            raise self._changed()
        return data

    def _check_unchanged(self) -> None:
        now = self.folder.stat(self.entry.path)
        if now is None or now.stamp != self.entry.stamp:
            raise self._changed()

    def _changed(self) -> UserError:
        return UserError(f"{self.label} changed while it was being read. Run again when it is complete.")


class Span(NamedTuple):
    """A file, or one byte range of it. A range owns the records that start in it."""

    file: SourceFile
    number: int
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.file.entry.size

    def line_bounds(self, stream: BinaryIO) -> tuple[int, int]:
        """The bytes of the lines that start in this range."""
        if self.is_whole:
            return self.start, self.end
        return _next_line(stream, self.start), _next_line(stream, self.end)


def _next_line(stream: BinaryIO, offset: int) -> int:
    if offset == 0:
        return 0
    stream.seek(offset - 1)
    while (part := stream.readline(1 << 16)) and not part.endswith(b"\n"):
        pass
    return stream.tell()
