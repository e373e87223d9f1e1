"""What the pool has learnt about one function: how slow it is, and whether it can run in a worker process."""

import itertools
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from dj_resources.processes.errors import NeedsMainProcess

START_SECONDS = 1.0
"""The CPU time that a function takes in the main process before workers are started. It is more than a start takes."""
MIN_CALL_SECONDS = 0.005
MAX_BYTES_PER_SECOND = 100_000_000
"""A call that is shorter or faster than these two does not repay the sending of its rows."""
SLICE_SECONDS = 0.1
"""Longer slices leave workers idle at the end of a frame, and shorter ones spend more of their time being sent."""
SHORTEST_SLICE = 0.25
"""Towards the end of a frame, slices shrink to this share of the usual length, so that the workers end together."""
SLICE_RESULT_BYTES = 2 << 20
SLICE_GROWTH = 4
"""A slice has at most this many times the rows that have been timed, since the first few say little about the rest."""
PICKLINGS_PER_SLICE = 20
"""A slice takes this many times as long as pickling the function, which a worker may do after each to see its state."""

_ids = itertools.count()


class PickledFunction(NamedTuple):
    id: int
    data: bytes


class Usage:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pickled: PickledFunction | None = None
        """The function as it was last sent."""
        self.stays = False
        """Whether it has turned out to need the main process."""
        self.has_much_work = False
        """Whether the caller knows that it will repay starting processes."""
        self.has_failed = False
        """Whether a call has failed in a worker. If the same call then succeeds in the main process, it `stays`."""
        self._lock = threading.Lock()
        self._may_have_changed = True
        self._pickling_seconds = 0.0
        self._rows = 0
        self._seconds = 0.0
        self._result_bytes = 0.0
        self._rows_here = 0
        self._cpu_seconds_here = 0.0

    def record(self, rows: int, seconds: float, result_bytes: float) -> None:
        with self._lock:
            self._rows += rows
            self._seconds += seconds
            self._result_bytes += result_bytes

    def record_here(self, rows: int, cpu_seconds: float) -> None:
        """Note the CPU time of a call in the main process. Code that waits for a server holds no GIL meanwhile."""
        with self._lock:
            self._rows_here += rows
            self._cpu_seconds_here += cpu_seconds
            self._may_have_changed = True

    def rows_per_slice(self) -> int:
        if not self._seconds:
            return 1
        seconds = max(SLICE_SECONDS, PICKLINGS_PER_SLICE * self._pickling_seconds)
        growth = min(seconds / self._seconds, SLICE_RESULT_BYTES / max(self._result_bytes, 1), SLICE_GROWTH)
        return max(1, round(self._rows * growth))

    def slice_length(self, rows_left: int, workers: int) -> int:
        """Return how many of a frame's remaining rows to give to the next call."""
        usual_length = self.rows_per_slice()
        shortest_length = SHORTEST_SLICE * usual_length
        length = min(usual_length, max(rows_left / workers, shortest_length)) if self.pickled else usual_length
        return rows_left if rows_left < length + shortest_length else max(1, round(length))

    def repays_a_process(self, rows: int, size: float) -> bool:
        """Return whether a call on this many rows, of this many bytes, is worth sending."""
        if self.stays or self.has_failed:
            return False
        if self.has_much_work:
            return True
        if self._cpu_seconds_here < START_SECONDS or not self._rows_here:
            return False
        cost = MIN_CALL_SECONDS + size / MAX_BYTES_PER_SECOND + self._pickling_seconds
        return rows * self._cpu_seconds_here / self._rows_here >= cost

    def pickle(self, function: Callable[..., Any]) -> PickledFunction:
        """Return the function as it is after its last call in this process, or raise `NeedsMainProcess`."""
        with self._lock:
            if self.pickled and not self._may_have_changed:
                return self.pickled
            started_at = time.thread_time()
            try:
                data = pickle.dumps(function)
            except Exception as error:
                raise NeedsMainProcess(f"it cannot be sent to a worker process ({error})") from error
            self._pickling_seconds = time.thread_time() - started_at
            self._may_have_changed = False
            if self.pickled is None or self.pickled.data != data:
                self.pickled = PickledFunction(next(_ids), data)
            return self.pickled
