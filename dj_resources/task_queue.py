"""Hands out tasks to worker threads, and leaves a series of tiny tasks to one of them.

A tiny task is mostly Python, between many short calls that release the GIL. Threads that run such tasks side by side
hand each other the GIL at every one of those calls, which takes much more CPU time and saves no wall time.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

PERIOD_SECONDS = 0.05
"""How often it is decided anew whether one thread is enough."""
QUICK_SECONDS = 0.02
"""A task is quick if it takes less CPU time than this."""
MIN_QUICK_TASKS = 3
"""One thread is enough if this many small tasks in a period turn out quick, and the process keeps a core busy."""
BUSY_SHARE = 0.7
"""With less of a core than this in use, the tasks are waiting for something, and more threads would help."""


class TaskQueue(Generic[T]):
    """The items that no worker has taken yet. `is_small` says whether an item's task is expected to be tiny."""

    def __init__(self, items: Sequence[T], is_small: Callable[[T], bool]) -> None:
        self._waiting = deque((index, item, is_small(item)) for index, item in enumerate(items))
        self._lock = threading.Condition()
        self._running_small_tasks = 0
        self._one_thread_is_enough = False
        self._begin_period()

    def take_all(self) -> Iterator[tuple[int, T]]:
        """Yield one worker's items, each with its index. An item's task has ended when the next is asked for."""
        while taken := self._take():
            index, item, is_small = taken
            cpu_at_start = time.thread_time()
            yield index, item
            if is_small:
                is_quick = time.thread_time() - cpu_at_start < QUICK_SECONDS
                with self._lock:
                    self._running_small_tasks -= 1
                    self._quick_tasks += int(is_quick)

    def clear(self) -> None:
        with self._lock:
            self._waiting.clear()
            self._lock.notify_all()

    def _take(self) -> tuple[int, T, bool] | None:
        with self._lock:
            while self._waiting:
                index, item, is_small = self._waiting[0]
                self._end_period_if_due()
                if is_small and self._running_small_tasks and self._one_thread_is_enough:
                    self._lock.wait(PERIOD_SECONDS)
                    continue
                self._waiting.popleft()
                self._running_small_tasks += int(is_small)
                return index, item, is_small
            self._lock.notify_all()
            return None

    def _begin_period(self) -> None:
        self._period_start = time.monotonic()
        self._cpu_at_period_start = time.process_time()
        self._quick_tasks = 0

    def _end_period_if_due(self) -> None:
        seconds = time.monotonic() - self._period_start
        if seconds < PERIOD_SECONDS:
            return
        is_busy = time.process_time() - self._cpu_at_period_start >= BUSY_SHARE * seconds
        self._one_thread_is_enough = is_busy and self._quick_tasks >= MIN_QUICK_TASKS
        self._begin_period()
