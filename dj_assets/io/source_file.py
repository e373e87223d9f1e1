"""A source file as a listing found it, and a span, which is the whole of such a file or one byte range of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from dj_resources.errors import UserError
from dj_resources.storage import Entry, Folder

LINE_SEARCH_BYTES = 1 << 16
"""How much is read at once in search of a line's end."""


@dataclass(slots=True, weakref_slot=True, eq=False)
class SourceFile:
    name: str
    """The name from which its rows' keys and its partition are worked out. It is a relative path, so that those stay
    the same if the project is moved."""
    id: int
    """The hash of the name. Rows carry it in the column `_file`."""
    label: str
    """The file's name in messages."""
    folder: Folder
    entry: Entry
    """The file's path in `folder`, and its size and *stamp* when it was listed. The stamp changes when the file
    does."""

    @contextmanager
    def open(self, until: int | None = None) -> Iterator[BinaryIO]:
        """Open the file, and raise on leaving if it has changed since it was listed.

        That error replaces any error in reading, which the change probably caused. `until` is the byte offset at which
        the caller expects to stop, so that a bucket is not read far past it.
        """
        try:
            with self.folder.open(self.entry.path, self.entry.size, until) as stream:
                yield stream
        except (UserError, OSError):
            self._check_unchanged()
            raise
        self._check_unchanged()

    def read(self) -> bytes:
        """Return the file's content, or raise if it has changed since it was listed."""
        data = self.folder.read_unchanged(self.entry)
        if data is None:
            raise self._changed_error()
        return data

    def _check_unchanged(self) -> None:
        current = self.folder.stat(self.entry.path)
        if current is None or current.stamp != self.entry.stamp:
            raise self._changed_error()

    def _changed_error(self) -> UserError:
        return UserError(f"{self.label} changed while it was being read. Run again when it is complete.")


class Span(NamedTuple):
    """A whole file, or one byte range of it. A record belongs to the range in which it starts."""

    file: SourceFile
    number: int
    """The range's index among those of its file, from zero."""
    start: int
    end: int
    """The byte offset at which the range ends, which is not included. `start` is included."""

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.file.entry.size

    def line_bounds(self, stream: BinaryIO) -> tuple[int, int]:
        """Return the byte offsets that enclose the lines which start in this span. `stream` is the open file."""
        if self.is_whole:
            return self.start, self.end
        return _next_line_start(stream, self.start), _next_line_start(stream, self.end)


def _next_line_start(stream: BinaryIO, offset: int) -> int:
    """Return the offset of the first line that starts at or after `offset`, or else the end of the file."""
    if offset == 0:
        return 0
    stream.seek(offset - 1)
    while part := stream.readline(LINE_SEARCH_BYTES):
        if part.endswith(b"\n"):
            break
    return stream.tell()
