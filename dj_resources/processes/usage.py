"""What the pool has learnt about one function: how slow it is, and whether it can run in a worker process."""

import itertools
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any

from dj_resources.processes.errors import NeedsMainProcess

START_SECONDS = 1.0
"""The CPU time that a function takes in the main process before workers are started. That is a few times their cost."""
MIN_CALL_SECONDS = 0.005
"""A shorter call does not repay the sending of its rows."""
SLICE_SECONDS = 0.2
"""Longer slices leave workers idle at the end of a frame, and shorter ones spend more of their time being sent."""
SLICE_GROWTH = 4
"""A slice has at most this many times the rows that have been timed, since the first few say little about the rest."""
PICKLINGS_PER_SLICE = 20
"""A slice takes this many times as long as pickling the function, which a worker may do after each to see its state."""

_ids = itertools.count()


class Usage:
    def __init__(self, name: str) -> None:
        self.name = name
        self.id = next(_ids)
        self.pickled: bytes | None = None
        """The function, once it has taken enough time."""
        self.stays = False
        """Whether it has turned out to need the main process."""
        self.has_much_work = False
        """Whether the caller knows that it will repay starting processes."""
        self.has_failed = False
        """Whether a call has failed in a worker. If the same call then succeeds in the main process, it `stays`."""
        self._lock = threading.Lock()
        self._pickling_seconds = 0.0
        self._cpu_seconds = 0.0
        self._rows_here = 0
        self._seconds = 0.0
        self._rows = 0

    def record(self, rows: int, seconds: float, cpu_seconds_here: float | None = None) -> None:
        """Note a call. Only CPU time counts towards workers: code that waits for a server holds no GIL meanwhile."""
        with self._lock:
            self._rows += rows
            self._seconds += seconds
            if cpu_seconds_here is not None:
                self._rows_here += rows
                self._cpu_seconds += cpu_seconds_here

    def rows_per_slice(self) -> int:
        if not self._seconds:
            return 1
        seconds = max(SLICE_SECONDS, PICKLINGS_PER_SLICE * self._pickling_seconds)
        return max(1, round(self._rows * min(seconds / self._seconds, SLICE_GROWTH)))

    def repays_a_process(self, rows: int) -> bool:
        """Return whether a call on this many rows is worth sending."""
        if self.stays or self.has_failed:
            return False
        if self.has_much_work:
            return True
        if self._cpu_seconds < START_SECONDS or not self._rows_here:
            return False
        return rows * self._cpu_seconds / self._rows_here >= MIN_CALL_SECONDS + self._pickling_seconds

    def pickle_once(self, function: Callable[..., Any]) -> None:
        """Set `pickled`, or raise `NeedsMainProcess`."""
        with self._lock:
            if self.pickled is not None:
                return
            started_at = time.thread_time()
            try:
                self.pickled = pickle.dumps(function)
            except Exception as error:
                raise NeedsMainProcess(f"it cannot be sent to a worker process ({error})") from error
            self._pickling_seconds = time.thread_time() - started_at
