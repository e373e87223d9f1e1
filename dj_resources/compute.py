"""The cores, memory and accelerators that a run may use, and the ways to spread work over threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import Any, TypeVar

from dj_resources import cgroups
from dj_resources.batch_queue import BatchQueue
from dj_resources.errors import UserError
from dj_resources.processes.pool import ProcessPool
from dj_resources.task_queue import TaskQueue

T = TypeVar("T")
R = TypeVar("R")

MB = 1 << 20
MIN_BATCH_BYTES = 1 << 16
MAX_BATCH_BYTES = 4 * MB
"""Larger batches fall out of the CPU's cache, and smaller ones spend more of their time waiting for the GIL."""
BATCHES_PER_WORKER = 32
"""The memory that one worker needs, as a multiple of its batch's size.

A batch is held in several forms at once, and tar headers can make one of them ten times its size.
"""
DEFAULT_MEMORY = 2_000_000_000
LIBRARY_BYTES = 400_000_000
"""What Python and the libraries take, besides `memory`."""
PEAK_PER_MEMORY = 1.25
MIN_LOWERED_MEMORY = 64_000_000
TIGHT_MEMORY = 500_000_000
"""With less memory than this, libraries hand freed memory back at once, which costs some speed."""
INTERRUPT_POLL_SECONDS = 0.5
"""Polars handles SIGINT in a way that does not end a wait without a timeout, so Ctrl-C needs polling."""
FIRST_CUDA_CAPABILITY_WITH_BFLOAT16 = 8
"""The major compute capability of Ampere GPUs."""


class Cancelled(Exception):
    """Ends a task early, because another task failed or the run was interrupted."""


def available_cores() -> int:
    """Return the number of cores that this process may use, given its CPU affinity and its container's quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it.
        cores = len(os.sched_getaffinity(0))
    return min(cores, cgroups.core_limit() or cores)


def memory_that_fits(limit: int) -> int:
    """Return the highest `memory` with which a process stays within a limit, in bytes."""
    return max(int((limit - LIBRARY_BYTES) / PEAK_PER_MEMORY), MIN_LOWERED_MEMORY)


def let_waiting_threads_sleep() -> None:
    """Have torch's threads sleep while they wait for each other, unless the environment says how they wait.

    By default they spin, which makes a model several times slower when another process wants a core. OpenMP reads the
    variable when torch is imported, so call this first.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def read_ahead(fetch: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """Yield `fetch(item)` for each item in order, with up to `count` calls running at once.

    It is meant for calls that wait on a network, so its threads do not count against `Compute.workers`.
    """
    if count == 1:
        yield from map(fetch, items)
        return
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(count, "dj-fetch") as executor:
        for item in items:
            pending.append(executor.submit(fetch, item))
            if len(pending) == count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Compute:
    """A budget of threads and memory, and the device for local models. Changing it causes nothing to be recomputed.

    `workers` defaults to all cores, and is lowered to what the cores and `memory`, in bytes, can support. `memory`
    is lowered to what fits in the container, if that has a limit.

    Work is spread at two levels. `run_tasks` gives each worker a long task. Inside a task, `map` and `run_subtasks`
    put to use the workers that have no task of their own.
    """

    def __init__(
        self, workers: int | None = None, memory: int = DEFAULT_MEMORY, device: str = "auto", dtype: str = "auto"
    ) -> None:
        self.requested_memory = memory
        self.container_memory = cgroups.memory_limit()
        """The most bytes that the process may use before it is killed, or None if only the machine limits it."""
        if self.container_memory is not None:
            memory = min(memory, memory_that_fits(self.container_memory))
        cores = available_cores()
        workers_that_fit = memory // (BATCHES_PER_WORKER * MB)
        self.workers = max(1, min(workers or cores, cores, workers_that_fit))
        self.memory = memory
        self.batch_bytes = self.batch_bytes_within(memory)
        """How much data a task should process at a time to stay within `memory`."""
        self._device = device
        self._dtype = dtype
        self._idle_workers = threading.Semaphore(self.workers)
        self._cancelled = threading.Event()
        self._thread = threading.local()
        self.processes = ProcessPool(self.workers, memory, self._idle_workers, self.stop_if_cancelled)
        """Runs code that holds the GIL. A busy process takes the place of one of the `workers`."""

    def describe_lowered_memory(self) -> str | None:
        """Return a sentence for the user if `memory` is less than was asked for."""
        if self.container_memory is None or self.memory == self.requested_memory:
            return None
        return (
            f"compute.memory is lowered from {self.requested_memory / 1e6:,.0f} MB to {self.memory / 1e6:,.0f} MB,"
            f" to fit this container's limit of {self.container_memory / 1e6:,.0f} MB."
        )

    def batch_bytes_within(self, memory: int) -> int:
        """Return how much data each worker should process at a time for all of them to stay within some memory."""
        return min(MAX_BATCH_BYTES, max(memory // (BATCHES_PER_WORKER * self.workers), MIN_BATCH_BYTES))

    def limit_libraries(self) -> None:
        """Limit the thread pools of Polars, tokenizers and torch to `workers`, unless the environment sets a size.

        Call it before importing those libraries, because they read their variables only once.
        """
        for name in ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, str(self.workers))
        if self.memory < TIGHT_MEMORY:
            # These are the allocators of Polars and of Arrow. Each would keep what it frees for about a second.
            os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")
            os.environ.setdefault("MIMALLOC_PURGE_DELAY", "0")

    def torch_devices(self) -> list[str]:
        """Return torch's name for each device that the `device` setting selects.

        `cuda` is every GPU that the process sees, and `cuda:0,2` is two of them. `auto` is the first of `cuda`, `mps`
        and `cpu` that this machine has.
        """
        import torch

        count_by_kind = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
        kind, _, listed_indexes = self._device.partition(":")
        if kind == "auto":
            kind = next(name for name, count in count_by_kind.items() if count > 0)
        device_count = count_by_kind.get(kind, 0)
        if listed_indexes:
            indexes = list(dict.fromkeys(int(index) for index in listed_indexes.split(",")))
        else:
            indexes = list(range(device_count))

        if not indexes or max(indexes) >= device_count:
            found = f"only {device_count}" if device_count else "no such device"
            cause = " This build of torch has no CUDA." if kind == "cuda" and not torch.version.cuda else ""
            raise UserError(f'compute.device is "{self._device}", but torch finds {found}.{cause} Use "auto" or "cpu".')
        if kind == "cuda":
            return [f"cuda:{index}" for index in indexes]
        return [kind]

    def torch_dtype(self) -> Any:
        """Return the dtype for model weights.

        `auto` is float32 on the CPU, bfloat16 on CUDA GPUs that all support it, and float16 on any other accelerator.
        """
        import torch

        devices = self.torch_devices()
        if self._dtype != "auto":
            return getattr(torch, self._dtype)
        if devices == ["cpu"]:
            return torch.float32
        if devices[0].startswith("cuda"):
            oldest_capability = min(torch.cuda.get_device_capability(device)[0] for device in devices)
            if oldest_capability >= FIRST_CUDA_CAPABILITY_WITH_BFLOAT16:
                return torch.bfloat16
        return torch.float16

    def cancel(self) -> None:
        """Ask the running tasks to end. Each does so at its next call of `stop_if_cancelled`."""
        self._cancelled.set()

    def stop_if_cancelled(self) -> None:
        """Raise `Cancelled` if the tasks were asked to end. A long task should call this between batches."""
        if self._cancelled.is_set():
            raise Cancelled

    def run_tasks(
        self, task: Callable[[T], R], items: Sequence[T], is_small: Callable[[T], bool] = lambda item: False
    ) -> list[R]:
        """Run one long task for each item on the workers, and return the results in order.

        The first failure cancels the other tasks, and is raised. The items for which `is_small` is true go to one
        worker, for as long as their tasks are so quick that more threads would only compete for the GIL. A task
        that calls this runs the items itself, since it holds a worker that they might wait for.
        """
        if getattr(self._thread, "is_worker", False):
            return [task(item) for item in items]
        queue = TaskQueue(items, is_small)
        results: dict[int, R] = {}

        def work() -> None:
            self._thread.is_worker = True
            for index, item in queue.take_all():
                with self._idle_workers:
                    self.stop_if_cancelled()
                    results[index] = task(item)

        self._cancelled.clear()
        executor = ThreadPoolExecutor(self.workers, "dj-task")
        pending: set[Future[None]] = set()
        try:
            for _ in range(min(self.workers, len(items))):
                pending.add(executor.submit(work))
            while pending:
                done, pending = wait(pending, timeout=INTERRUPT_POLL_SECONDS, return_when=FIRST_EXCEPTION)
                for future in done:
                    future.result()  # Raises the task's error, if it failed.
        except BaseException:
            self._cancelled.set()
            queue.clear()
            while wait(pending, timeout=INTERRUPT_POLL_SECONDS).not_done:  # A second Ctrl-C ends this wait.
                pass
            executor.shutdown()
            raise
        executor.shutdown()
        return [results[index] for index in range(len(items))]

    def run_subtasks(self, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """From inside a task, run its parts on `workers` threads, and return the results in order.

        Unlike `map`, it does not check which workers are idle, and a slow part does not hold up the later ones. Use it
        only where every other worker is idle or waiting for this task.
        """
        executor = ThreadPoolExecutor(self.workers, "dj-part")
        try:
            return list(executor.map(task, items))
        finally:
            executor.shutdown(cancel_futures=True)

    def map(self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """From inside a task, yield `function(batch)` for each batch of a stream, in order.

        A batch goes to an idle worker if there is one, and otherwise runs on the calling thread. So the last task of a
        step still uses every core, and many tasks together never use more than `workers`.
        """
        stream = iter(batches)
        first_two = deque(islice(stream, 2) if self.workers > 1 else ())
        if len(first_two) == 1:  # This thread would only wait for the other.
            self.stop_if_cancelled()
            yield function(first_two.popleft())
            return

        max_pending = 2 * self.workers  # Finished batches take memory while they wait for an earlier, slower one.
        with BatchQueue(function, self._idle_workers, self.workers) as queue:
            for batch in chain(_drain(first_two), stream):
                self.stop_if_cancelled()
                queue.add(batch)
                while queue.has_result or len(queue) > max_pending:
                    yield queue.take_result()
            while len(queue):
                self.stop_if_cancelled()
                yield queue.take_result()

    # `Compute` is public, so these spellings have to keep working.
    each = run_tasks
    share_out = run_subtasks


def _drain(items: deque[T]) -> Iterator[T]:
    """Yield the items, without keeping in memory those that have been yielded."""
    while items:
        yield items.popleft()
