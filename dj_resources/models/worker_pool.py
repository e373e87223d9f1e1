"""Threads that take items from one shared stream, for sending requests or batches to a model."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")


class WorkerPool(Generic[T]):
    """Hands each item of a stream to the next free worker. No item may be None.

    Unlike `ThreadPoolExecutor.map`, it reads the stream only as workers become free. After an error or Ctrl-C it lets
    the workers finish their current items, because the replies to those are already paid for.
    """

    def __init__(self, items: Iterable[T]) -> None:
        self.stopping = threading.Event()
        """Set when no more items will be handed out. A worker that is waiting to retry should watch it."""
        self._items = iter(items)
        self._items_lock = threading.Lock()
        self._errors: list[BaseException] = []

    def run(self, workers: Sequence[Callable[[T], None]]) -> None:
        """Run each worker on its own thread until the stream ends. The first error is raised once all have stopped."""
        with ThreadPoolExecutor(len(workers), "dj-model") as executor:
            try:
                wait([executor.submit(self._feed, worker) for worker in workers])
            finally:
                self.stopping.set()
        if self._errors:
            raise self._errors[0]

    def _feed(self, worker: Callable[[T], None]) -> None:
        try:
            while (item := self._next_item()) is not None:
                worker(item)
        except BaseException as error:  # noqa: BLE001 (`run` raises it)
            self._errors.append(error)
            self.stopping.set()

    def _next_item(self) -> T | None:
        with self._items_lock:
            if self.stopping.is_set():
                return None
            return next(self._items, None)
