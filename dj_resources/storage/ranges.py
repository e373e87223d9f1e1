"""Reads an object in ranges, several at a time once it is clear that it is being read through."""

import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

LEAST, BLOCK, IN_FLIGHT = 1 << 18, 4 << 20, 4


class RangeReader(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int, until: int | None) -> None:
        self._fetch, self._size, self._until = fetch, size, size if until is None else min(until, size)
        self._position = self._start = 0
        self._held = b""
        self._ahead: deque[tuple[int, Future[bytes]]] = deque()
        self._pool = ThreadPoolExecutor(IN_FLIGHT, "dj-range")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(min(BLOCK, max(self._size - self._position, 0))), b""))

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._held):
            self._load(len(buffer))
        part = memoryview(self._held)[self._position - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _load(self, wanted: int) -> None:
        start, goes_on = self._position, bool(self._held) and self._position == self._start + len(self._held)
        if not goes_on:
            self._ahead.clear()
        # A reader that takes one range after another is given more each time, so a look at a header costs little.
        size = min(max(wanted, LEAST, 4 * len(self._held) * goes_on), BLOCK) if start < self._until else LEAST
        if not self._ahead:
            self._ask(start, size)
        while goes_on and size == BLOCK and len(self._ahead) < IN_FLIGHT and self._ahead[-1][0] < self._until:
            self._ask(self._ahead[-1][0], min(BLOCK, self._until - self._ahead[-1][0]))
        self._start, self._held = start, b""
        self._held = self._ahead.popleft()[1].result()

    def _ask(self, start: int, size: int) -> None:
        end = min(start + size, self._size)
        self._ahead.append((end, self._pool.submit(self._fetch, start, end)))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        super().close()
