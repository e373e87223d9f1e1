"""Frames put aside for later, on disk once they are more than a few."""

import io
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl


class SpillBuffer:
    """Numbered piles of frames. Past `memory` bytes they go to one temporary file. Threads may share it."""

    def __init__(self, scratch: Path, memory: int = 0) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (closed on exit)
        self._room = float(memory)
        self._lock = threading.Lock()
        self._piles: dict[int, list[pl.DataFrame | tuple[int, int]]] = defaultdict(list)

    def put(self, pile: int, frame: pl.DataFrame) -> None:
        with self._lock:
            self._room -= frame.estimated_size()
            if self._room > 0:
                self._piles[pile].append(frame)
                return
        data = frame.write_ipc_stream(None).getbuffer()
        with self._lock:
            self._piles[pile].append((self._file.seek(0, io.SEEK_END), self._file.write(data)))

    def piles(self) -> list[int]:
        return sorted(self._piles)

    def take(self, pile: int) -> Iterator[pl.DataFrame]:
        for item in self._piles.pop(pile, []):
            yield item if isinstance(item, pl.DataFrame) else pl.read_ipc_stream(self._read(*item))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
