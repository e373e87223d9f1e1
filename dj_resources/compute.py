"""Cores, memory and the accelerator, and the ways of spreading work over threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from dj_resources.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

MB = 1 << 20
BATCH_BYTES = 4 * MB  # Larger batches fall out of the CPU's cache, and smaller ones wait for the GIL.
BATCHES_PER_WORKER = 32  # A batch is held in several forms at once, and tar headers can make it ten times its size.


class Cancelled(Exception):
    """Ends a task early, because another one failed or the run was interrupted."""


def available_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            cores = min(cores, -(-int(quota) // int(period)))
    return cores


def read_ahead(fetch: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """In order, with up to `count` under way. It is for waiting on a network, so it takes no worker."""
    if count == 1:
        yield from map(fetch, items)
        return
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(count, "dj-fetch") as pool:
        for item in items:
            pending.append(pool.submit(fetch, item))
            if len(pending) == count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Compute:
    """A budget of threads and memory. Nothing in it makes a result stale."""

    def __init__(
        self, workers: int | None = None, memory: int = 2_000_000_000, device: str = "auto", dtype: str = "auto"
    ) -> None:
        cores = available_cores()
        self.workers = max(1, min(workers or cores, cores, memory // (BATCHES_PER_WORKER * MB)))
        self.memory = memory
        self.batch_bytes = min(BATCH_BYTES, max(memory // (BATCHES_PER_WORKER * self.workers), 1 << 16))
        self._device, self._dtype = device, dtype
        self._idle = threading.Semaphore(self.workers)
        self._cancelled = threading.Event()

    def limit_libraries(self) -> None:
        """Size the native thread pools. They read these variables once, when they are imported."""
        for name in ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, str(self.workers))

    def torch_devices(self) -> list[str]:
        """All that it is given: `cuda` is every GPU that the process sees, and `cuda:0,2` is two of them."""
        import torch

        counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
        kind, _, listed = self._device.partition(":")
        kind = next(name for name, count in counts.items() if count) if kind == "auto" else kind
        numbers = list(dict.fromkeys(map(int, listed.split(",")))) if listed else list(range(counts.get(kind, 0)))
        if not numbers or max(numbers) >= counts[kind]:
            found = f"only {counts[kind]}" if counts.get(kind) else "no such device"
            cause = " This build of torch has no CUDA." if kind == "cuda" and not torch.version.cuda else ""
            raise UserError(f'compute.device is "{self._device}", but torch finds {found}.{cause} Use "auto" or "cpu".')
        return [f"cuda:{number}" for number in numbers] if kind == "cuda" else [kind]

    def torch_dtype(self) -> Any:
        """Half precision on an accelerator: bfloat16, unless a GPU is too old to have it."""
        import torch

        devices, name = self.torch_devices(), self._dtype
        if name == "auto" and devices[0].startswith("cuda"):
            name = "bfloat16" if all(torch.cuda.get_device_capability(each)[0] >= 8 for each in devices) else "float16"
        return getattr(torch, {"auto": "float32" if devices == ["cpu"] else "float16"}.get(name, name))

    def cancel(self) -> None:
        """Has the tasks that are under way end early."""
        self._cancelled.set()

    def stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def each(self, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Run one long task per item, on all workers. The first failure stops the others and is raised."""

        def occupy(item: T) -> R:
            with self._idle:
                self.stop_if_cancelled()
                return task(item)

        self._cancelled.clear()
        with ThreadPoolExecutor(self.workers, "dj-task") as pool:
            try:
                futures = [pool.submit(occupy, item) for item in items]
                pending = set(futures)
                while pending:  # Polars handles SIGINT in a way that would not end a wait without a limit.
                    done, pending = wait(pending, 0.5, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
            except BaseException:
                self._cancelled.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def share_out(self, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Inside a task that all other workers are idle or waiting for, run uneven parts of it on as many threads."""
        pool = ThreadPoolExecutor(self.workers, "dj-part")
        try:
            return list(pool.map(task, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Inside a task, apply a function to a stream, in order, borrowing any workers that have no task."""

        def lend(batch: T) -> R:
            try:
                return function(batch)
            finally:
                self._idle.release()

        pending: deque[Future[R]] = deque()
        with ThreadPoolExecutor(self.workers, "dj-batch") as pool:
            for batch in batches:
                self.stop_if_cancelled()
                if self._idle.acquire(blocking=False):
                    pending.append(pool.submit(lend, batch))
                else:
                    pending.append(Future())
                    pending[-1].set_result(function(batch))
                while pending and (pending[0].done() or len(pending) > 2 * self.workers):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
