"""Shares a task's batches between its own thread and any workers that are idle."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class BatchQueue(Generic[T, R]):
    """Only the task's thread calls its methods. A *helper* is a worker that it has borrowed.

    A batch is left waiting for each helper, which would otherwise be idle until the task's thread had finished its own.
    """

    def __init__(self, function: Callable[[T], R], idle_workers: threading.Semaphore, workers: int) -> None:
        self._function = function
        self._idle_workers = idle_workers
        self._executor = ThreadPoolExecutor(workers, "dj-batch")
        self._results: deque[Future[R]] = deque()
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._helpers: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._waiting.clear()
        self._executor.shutdown()

    def __len__(self) -> int:
        """Return how many batches have been added whose results have not been taken."""
        return len(self._results)

    def add(self, batch: T) -> None:
        self._results.append(Future())
        self._waiting.append((batch, self._results[-1]))
        self._helpers = [helper for helper in self._helpers if not helper.done()]
        if self._idle_workers.acquire(blocking=False):
            self._helpers.append(self._executor.submit(self._help))
        elif len(self._waiting) > len(self._helpers):
            self._work_on_next()

    @property
    def has_result(self) -> bool:
        return bool(self._results) and self._results[0].done()

    def take_result(self) -> R:
        """Return the result of the oldest batch, or raise its error. Work on others while it is not there."""
        while not self.has_result and self._work_on_next():
            pass
        return self._results.popleft().result()

    def _help(self) -> None:
        try:
            while self._work_on_next():
                pass
        finally:
            self._idle_workers.release()

    def _work_on_next(self) -> bool:
        """Return False if no batch is waiting."""
        try:
            batch, result = self._waiting.popleft()
        except IndexError:
            return False
        try:
            result.set_result(self._function(batch))
        except BaseException as error:
            result.set_exception(error)
            raise
        return True
