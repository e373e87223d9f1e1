"""An append-only log of lines that have to outlive a killed process, such as model replies that were paid for.

The lines are kept in a few files, called *segments*, and not in one file each. Every writer has segments of its own, so
several runs can share a journal.
"""

import threading
import uuid
from collections.abc import Iterator

from dj_resources.storage import Folder

SEGMENT_BYTES = 256_000
"""The size at which a segment in a bucket is closed. A bucket cannot append, so each write sends the segment again."""


class Journal:
    """The journal in one directory of a folder. Threads may share it."""

    def __init__(self, folder: Folder, directory: str) -> None:
        self._folder = folder
        self._directory = directory
        self._queue: list[bytes] = []
        self._queue_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._segment_path = self._new_segment_path()
        self._segment_content = b""
        """What the open segment holds. It stays empty in a folder that can append."""

    def read(self) -> Iterator[tuple[str, bytes]]:
        """Yield pairs of a segment's location and one of its lines. A line may come twice, if another run is writing.

        A killed run may have left half a line, which is passed over.
        """
        segments = self._folder.child(self._directory)
        visited: set[str] = set()
        needs_listing = True
        while needs_listing:
            needs_listing = False
            paths = {entry.path for entry in segments.walk(lambda path: path.endswith(".jsonl"))}
            for path in sorted(paths - visited):
                visited.add(path)
                try:
                    yield from _read_segment(segments, path)
                except FileNotFoundError:  # Another run has just written it again, under a new name.
                    needs_listing = True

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
        try:
            self._folder.append(self._segment_path, data)
        except OSError:
            self._segment_path = self._new_segment_path()  # The old one may end in half a line.
            raise

    def _replace_segment(self, data: bytes) -> None:
        """Write the open segment again with `data` added.

        It gets a new name each time, because GCS takes only one write a second to an object.
        """
        replaced_path = self._segment_path if self._segment_content else None
        path = self._new_segment_path()
        content = self._segment_content + data
        self._folder.write(path, content)
        self._segment_path = path
        self._segment_content = content if len(content) < SEGMENT_BYTES else b""
        if replaced_path:
            self._folder.remove(replaced_path)

    def _new_segment_path(self) -> str:
        return f"{self._directory}/{uuid.uuid4().hex}.jsonl"


def _read_segment(segments: Folder, path: str) -> Iterator[tuple[str, bytes]]:
    location = segments.locate(path)
    with segments.open(path) as file:
        for line in file:
            if line.endswith(b"\n"):
                yield location, line
