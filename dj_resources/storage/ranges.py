"""A seekable file over an object in a bucket, which is downloaded in byte ranges as it is read."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from dj_resources.storage.sized_reader import SizedReader

MIN_RANGE_BYTES = 1 << 18
MAX_RANGE_BYTES = 4 << 20
RANGE_GROWTH_FACTOR = 4
MAX_PARALLEL_RANGES = 4


class _Download(NamedTuple):
    """A range that has been requested. It starts where the one before it ends."""

    end: int
    data: Future[bytes]


class RangeReader(SizedReader):
    """Reads an object of `size` bytes through `fetch(start, end)`, which returns the bytes of one range.

    The first range is small, so that reading a header costs little. While the reads are sequential, the ranges grow to
    their full size, and then several are downloaded ahead in parallel. Reading ahead stops at the offset `until`.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, until: int | None) -> None:
        super().__init__(size)
        self._fetch = fetch
        self._read_ahead_limit = size if until is None else min(until, size)
        self._buffer = b""
        self._buffer_start = 0
        self._downloads: deque[_Download] = deque()
        self._executor = ThreadPoolExecutor(MAX_PARALLEL_RANGES, "dj-range")

    def readall(self) -> bytes:
        # The inherited method reads in small steps, which would start with the smallest range.
        parts = []
        while self._position < self._size:
            part = self.read(min(MAX_RANGE_BYTES, self._size - self._position))
            if not part:
                break
            parts.append(part)
        return b"".join(parts)

    def readinto(self, target: Any) -> int:
        if self._position >= self._size:
            return 0
        if not self._buffer_start <= self._position < self._buffer_end:
            self._refill_buffer(len(target))
        offset = self._position - self._buffer_start
        part = memoryview(self._buffer)[offset : offset + len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        super().close()

    @property
    def _buffer_end(self) -> int:
        return self._buffer_start + len(self._buffer)

    def _refill_buffer(self, wanted_bytes: int) -> None:
        """Replace the buffer with the range that starts at the current position."""
        is_sequential = bool(self._buffer) and self._position == self._buffer_end
        if not is_sequential:
            self._downloads.clear()
        range_bytes = self._next_range_bytes(wanted_bytes, is_sequential)
        if not self._downloads:
            self._start_download(self._position, range_bytes)
        if is_sequential and range_bytes == MAX_RANGE_BYTES:
            self._read_ahead()

        # The buffer is emptied first, so that a failed download cannot leave the old bytes at the new offset.
        self._buffer = b""
        self._buffer_start = self._position
        self._buffer = self._downloads.popleft().data.result()

    def _next_range_bytes(self, wanted_bytes: int, is_sequential: bool) -> int:
        if self._position >= self._read_ahead_limit:
            return MIN_RANGE_BYTES
        range_bytes = max(wanted_bytes, MIN_RANGE_BYTES)
        if is_sequential:
            range_bytes = max(range_bytes, RANGE_GROWTH_FACTOR * len(self._buffer))
        return min(range_bytes, MAX_RANGE_BYTES)

    def _read_ahead(self) -> None:
        while len(self._downloads) < MAX_PARALLEL_RANGES:
            start = self._downloads[-1].end
            if start >= self._read_ahead_limit:
                return
            self._start_download(start, min(MAX_RANGE_BYTES, self._read_ahead_limit - start))

    def _start_download(self, start: int, size: int) -> None:
        end = min(start + size, self._size)
        self._downloads.append(_Download(end, self._executor.submit(self._fetch, start, end)))
