"""Holds Polars data frames for later: in memory up to a limit, and beyond that in a temporary file."""

import io
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl


class _SpilledFrame(NamedTuple):
    """Where a frame is in the temporary file, in bytes."""

    start: int
    size: int


class SpillBuffer:
    """Frames in numbered buckets. Threads may share it.

    The first `memory` bytes of frames that are put stay in memory. All later ones go to a file in the folder `scratch`.
    """

    def __init__(self, scratch: Path, memory: int = 0) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (closed on exit)
        self._memory_left = float(memory)
        self._lock = threading.Lock()
        self._buckets: dict[int, list[pl.DataFrame | _SpilledFrame]] = defaultdict(list)

    def put(self, bucket: int, frame: pl.DataFrame) -> None:
        with self._lock:
            self._memory_left -= frame.estimated_size()
            if self._memory_left > 0:
                self._buckets[bucket].append(frame)
                return
        data = frame.write_ipc_stream(None).getbuffer()
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            size = self._file.write(data)
            self._buckets[bucket].append(_SpilledFrame(start, size))

    def buckets(self) -> list[int]:
        """Return the numbers of the buckets that have frames, in order."""
        return sorted(self._buckets)

    def take(self, bucket: int) -> Iterator[pl.DataFrame]:
        """Empty a bucket, and yield its frames in the order in which they were put."""
        for frame in self._buckets.pop(bucket, []):
            yield frame if isinstance(frame, pl.DataFrame) else pl.read_ipc_stream(self._read(frame))

    def _read(self, frame: _SpilledFrame) -> bytes:
        with self._lock:
            self._file.seek(frame.start)
            return self._file.read(frame.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
