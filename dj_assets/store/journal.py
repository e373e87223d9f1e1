"""An append-only log of lines that have to outlive a killed process, such as model replies that were paid for.

The lines are kept in a few files, called *segments*, and not in one file each. Every writer has segments of its own, so
several runs can share a journal.
"""

import io
import threading
import uuid
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from dj_resources.storage import Entry, Folder

SEGMENT_BYTES = 256_000
"""The size at which a segment in a bucket is closed. A bucket cannot append, so each write sends the segment again."""
APPENDED_SEGMENT_BYTES = 16_000_000
"""The same on a disk. A segment that is still growing cannot be indexed, so other runs read it whole."""
FIRST_OVERHANG_BYTES = 4096
"""How far to read past an offset at first, to reach the end of the line that crosses it."""


class Line(NamedTuple):
    location: str
    """The path or the URL of its segment."""
    offset: int
    content: bytes


class Journal:
    """The journal in one directory of a folder. Threads may share it."""

    def __init__(self, folder: Folder, directory: str) -> None:
        self._folder = folder
        self._directory = directory
        self._queue: list[bytes] = []
        self._queue_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._written_paths: set[str] = set()
        self._begin_segment()

    def _begin_segment(self) -> None:
        self._segment_path = self._new_segment_path()
        self._segment_content = b""
        """What the open segment holds. It stays empty in a folder that can append."""
        self._appended_bytes = 0

    def list_segments(self) -> list[Entry]:
        """Return the segments in the order of their names. Reading one that has gone raises `FileNotFoundError`."""
        return sorted(self._folder.child(self._directory).walk(lambda name: name.endswith(".jsonl")))

    def read_segment(self, segment: Entry) -> Iterator[Line]:
        """Yield a segment's lines. A killed run may have left half a line, which is passed over."""
        path = f"{self._directory}/{segment.path}"
        with self._folder.open(path, None if self._folder.can_append else segment.size) as file:
            yield from _whole_lines(file, self._folder.locate(path), 0)

    def read_between(self, segment: Entry, start: int, end: int) -> Iterator[Line]:
        """Yield the lines of a segment that begin at the offset `start` or later, and before `end`."""
        path = f"{self._directory}/{segment.path}"
        first = max(start - 1, 0)  # The byte before shows whether a line begins at `start`.
        content = b""
        overhang = FIRST_OVERHANG_BYTES
        while first + len(content) < segment.size and content.find(b"\n", end - first - 1) < 0:
            part = self._folder.read_range(path, first + len(content), min(end + overhang, segment.size))
            if not part:
                raise FileNotFoundError(self._folder.locate(path))
            content += part
            overhang *= 8
        for line in _whole_lines(io.BytesIO(content), self._folder.locate(path), first):
            if start <= line.offset < end:
                yield line

    def close_segments(self) -> set[str]:
        """Send later lines to a new segment. Return the names of those that were written since the last call."""
        with self._write_lock:
            names = {path.rpartition("/")[2] for path in self._written_paths}
            self._written_paths.clear()
            self._begin_segment()
        return names

    def add(self, line: bytes) -> None:
        """Store a line, and return once it is written. Lines that are added during a write share the next write."""
        with self._queue_lock:
            self._queue.append(line + b"\n")
        with self._write_lock:
            with self._queue_lock:
                lines = list(self._queue)
            if not lines:  # Another thread has written this line with its own.
                return
            if self._folder.can_append:
                self._append_to_segment(b"".join(lines))
            else:
                self._replace_segment(b"".join(lines))
            with self._queue_lock:
                del self._queue[: len(lines)]

    def _append_to_segment(self, data: bytes) -> None:
        self._written_paths.add(self._segment_path)
        try:
            self._folder.append(self._segment_path, data)
        except OSError:
            self._begin_segment()  # The old one may end in half a line.
            raise
        self._appended_bytes += len(data)
        if self._appended_bytes >= APPENDED_SEGMENT_BYTES:
            self._begin_segment()

    def _replace_segment(self, data: bytes) -> None:
        """Write the open segment again with `data` added.

        It gets a new name each time, because GCS takes only one write a second to an object.
        """
        replaced_path = self._segment_path if self._segment_content else None
        path = self._new_segment_path()
        content = self._segment_content + data
        self._folder.write(path, content)
        self._segment_path = path
        self._written_paths.add(path)
        self._segment_content = content if len(content) < SEGMENT_BYTES else b""
        if replaced_path:
            self._written_paths.discard(replaced_path)
            self._folder.remove(replaced_path)

    def _new_segment_path(self) -> str:
        return f"{self._directory}/{uuid.uuid4().hex}.jsonl"


def _whole_lines(file: BinaryIO, location: str, offset: int) -> Iterator[Line]:
    for content in file:
        if content.endswith(b"\n"):
            yield Line(location, offset, content)
        offset += len(content)
