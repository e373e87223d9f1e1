"""Threads that take items from one shared stream, for sending requests or batches to a model."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")

CANCELLATION_POLL_SECONDS = 1
PATIENCE_SECONDS = 1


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

    def run(
        self,
        workers: Sequence[Callable[[T], None]],
        stop_if_cancelled: Callable[[], None] = lambda: None,
        report_waiting: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Run each worker on its own thread until the stream ends. The first error is raised once all have stopped.

        If workers are still busy a while after an interruption, `report_waiting` is told how many.
        """
        futures: list[Future[None]] = []

        def report_busy_workers() -> None:
            if busy := wait(futures, PATIENCE_SECONDS).not_done:
                report_waiting(len(busy))

        with ThreadPoolExecutor(len(workers), "dj-model") as executor:
            try:
                futures.extend(executor.submit(self._feed, worker) for worker in workers)
                while wait(futures, CANCELLATION_POLL_SECONDS).not_done:
                    stop_if_cancelled()
            except BaseException:
                self.stopping.set()
                # On this thread, the wait would swallow a second Ctrl-C.
                threading.Thread(target=report_busy_workers, daemon=True).start()
                raise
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
