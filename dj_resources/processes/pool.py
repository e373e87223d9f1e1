"""Decides which calls go to worker processes, and keeps those processes within the run's cores and memory."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from dj_resources.processes.errors import NeedsMainProcess
from dj_resources.processes.output import replay
from dj_resources.processes.usage import Usage

if TYPE_CHECKING:
    import polars as pl

    from dj_resources.processes.messages import Reply
    from dj_resources.processes.process import WorkerProcess

    FrameFunction = Callable[..., pl.DataFrame]

SHARE_OF_MEMORY = 0.5
"""The part of `compute.memory` that the processes may take together. The rest is for the tasks' batches."""
MIN_PROCESS_BYTES = 80_000_000
"""What a process is taken to need until one has been seen to need more."""
FRAME_COPIES = 8
"""How many times its size a frame takes in a process. One that does not fit is worked on in the main process."""
CANCEL_POLL_SECONDS = 0.1


class ProcessPool:
    """The worker processes of one run. None is started before it is needed. With the defaults, none ever is."""

    def __init__(
        self,
        workers: int = 1,
        memory: int = 0,
        idle_workers: threading.Semaphore | None = None,
        stop_if_cancelled: Callable[[], None] = lambda: None,
    ) -> None:
        """`idle_workers` counts the workers that have nothing to do, apart from the calling thread."""
        self.workers = workers
        self.idle_workers = idle_workers or threading.Semaphore(workers - 1)
        self.stop_if_cancelled = stop_if_cancelled
        self._memory = int(memory * SHARE_OF_MEMORY)
        self._process_bytes = MIN_PROCESS_BYTES
        self._lock = threading.Lock()
        self._usages: WeakKeyDictionary[FrameFunction, Usage] = WeakKeyDictionary()
        self._processes: list[WorkerProcess] = []
        self._idle_processes: list[WorkerProcess] = []
        self._notes: list[str] = []
        # A process dies with the thread that starts it, and this thread lasts as long as the pool.
        self._starter = ThreadPoolExecutor(1, "dj-processes")

    def call_on_rows(self, function: FrameFunction, frame: pl.DataFrame, *arguments: Any, name: str) -> pl.DataFrame:
        """Return `function(frame, *arguments)`, for a function that treats each row alone. `name` is for messages."""
        import polars as pl

        slices = self.slices(function, frame, name=name)
        return pl.concat(self.map(function, slices, *arguments, name=name))

    def slices(self, function: FrameFunction, frame: pl.DataFrame, *, name: str) -> Iterator[pl.DataFrame]:
        """Cut a frame into parts that each take the function a moment. An empty frame is one part."""
        usage = self._usage_of(function, name)
        start = 0
        while True:
            length = usage.rows_per_slice()
            yield frame.slice(start, length)
            start += length
            if start >= frame.height:
                return

    def map(
        self, function: FrameFunction, frames: Iterable[pl.DataFrame], *arguments: Any, name: str
    ) -> Generator[pl.DataFrame]:
        """Yield `function(frame, *arguments)` for each frame, in order. Close the iterator if you leave it early."""
        return _Stream(self, self._usage_of(function, name), function, arguments).results(frames)

    def rows_per_call(self, function: FrameFunction, *, name: str) -> int:
        """Return how many rows to put in the next frame for `map`, going by the time that rows have taken so far."""
        return self._usage_of(function, name).rows_per_slice()

    def expect_much_work(self, function: FrameFunction, *, name: str) -> None:
        """Send all of a function's calls to processes from now on, without timing it on the calling thread first."""
        self._usage_of(function, name).has_much_work = True

    def _usage_of(self, function: FrameFunction, name: str) -> Usage:
        with self._lock:
            if function not in self._usages:
                self._usages[function] = Usage(name)
            return self._usages[function]

    @property
    def memory_held(self) -> int:
        """The bytes that the processes hold, which the run's tasks have to leave them."""
        with self._lock:
            return sum(process.memory for process in self._processes)

    def take_notes(self) -> list[str]:
        """Return, once each, the warnings about slow code that has to stay in the main process."""
        with self._lock:
            notes = self._notes
            self._notes = []
        return notes

    def close(self) -> None:
        """Stop the idle processes, which between steps are all of them. A later call may start new ones."""
        with self._lock:
            while self._idle_processes:
                process = self._idle_processes.pop()
                self._processes.remove(process)
                process.stop()

    # The rest is for `_Stream`.

    def should_send(self, usage: Usage, function: FrameFunction, frame: pl.DataFrame) -> bool:
        if self.workers == 1 or not usage.repays_a_process(frame.height):
            return False
        if self._max_processes() == 0:
            needed = f"{2 * self._process_bytes / SHARE_OF_MEMORY / 1e6:,.0f} MB"
            self.keep_in_main_process(usage, f"two worker processes need a compute.memory of {needed}")
            return False
        try:
            usage.pickle_once(function)
        except NeedsMainProcess as reason:
            self.keep_in_main_process(usage, str(reason))
            return False
        return FRAME_COPIES * frame.estimated_size() <= self._memory / max(self._max_processes(), 1)

    def keep_in_main_process(self, usage: Usage, reason: str) -> None:
        note = f"{usage.name} runs in the main process, where Python uses one core, because {reason.rstrip('.')}."
        with self._lock:
            if not usage.stays:
                usage.stays = True
                self._notes.append(note)

    def _max_processes(self) -> int:
        """A single process would be no faster than the main one."""
        count = min(self.workers, self._memory // self._process_bytes)
        return count if count > 1 else 0

    def take_process(self) -> WorkerProcess | None:
        """Return an idle process or a new one, or None if there is no room for another."""
        from dj_resources.processes.process import WorkerProcess

        with self._lock:
            if self._idle_processes:
                return self._idle_processes.pop()
            if len(self._processes) >= self._max_processes():
                return None
            process = self._starter.submit(WorkerProcess).result()
            self._processes.append(process)
            return process

    def give_back(self, process: WorkerProcess, is_reusable: bool) -> None:
        with self._lock:
            if is_reusable:
                self._process_bytes = max(self._process_bytes, process.memory)
            if is_reusable and len(self._processes) <= self._max_processes():
                self._idle_processes.append(process)
                return
            self._processes.remove(process)
        process.stop()

    def ids_in_use(self) -> frozenset[int]:
        with self._lock:
            return frozenset(usage.id for usage in self._usages.values())


@dataclass
class _Call:
    frame: pl.DataFrame
    process: WorkerProcess | None = None
    """The process that is working on it now."""
    reply: Reply | None = None
    result: pl.DataFrame | None = None


class _Stream:
    """The calls of one `map`. One process works in place of the calling thread, and each other for an idle worker."""

    def __init__(self, pool: ProcessPool, usage: Usage, function: FrameFunction, arguments: Sequence[Any]) -> None:
        self._pool = pool
        self._usage = usage
        self._function = function
        self._arguments = arguments
        self._calls: deque[_Call] = deque()
        self._borrowed_workers = 0

    def results(self, frames: Iterable[pl.DataFrame]) -> Generator[pl.DataFrame]:
        max_calls = 2 * self._pool.workers  # Results take memory while they wait for an earlier, slower one.
        try:
            for frame in frames:
                self._pool.stop_if_cancelled()
                while not self._begin(frame):
                    yield from self._finish_some()
                while len(self._calls) > max_calls or (self._calls and not self._calls[0].process):
                    yield from self._finish_some()
            while self._calls:
                yield from self._finish_some()
        finally:
            for call in self._running_calls().values():
                assert call.process is not None
                self._pool.give_back(call.process, is_reusable=False)
            self._return_workers(keep=0)

    def _running_calls(self) -> dict[Any, _Call]:
        return {call.process.connection: call for call in self._calls if call.process}

    def _begin(self, frame: pl.DataFrame) -> bool:
        """Send the frame to a process, or queue it for this thread. Return False if a call has to end first."""
        running = len(self._running_calls())
        process = None
        if self._pool.should_send(self._usage, self._function, frame):
            if running > self._borrowed_workers and not self._borrow_worker():
                return False
            process = self._pool.take_process()
        if process is None:
            self._return_workers(keep=max(running - 1, 0))
            if running:
                return False
        self._calls.append(_Call(frame, process))
        if process:
            assert self._usage.pickled is not None
            process.begin_call(self._usage.id, self._usage.pickled, frame, self._arguments, self._pool.ids_in_use())
        return True

    def _borrow_worker(self) -> bool:
        is_borrowed = self._pool.idle_workers.acquire(blocking=False)
        if is_borrowed:
            self._borrowed_workers += 1
        return is_borrowed

    def _return_workers(self, keep: int) -> None:
        while self._borrowed_workers > keep:
            self._borrowed_workers -= 1
            self._pool.idle_workers.release()

    def _finish_some(self) -> Iterator[pl.DataFrame]:
        """Wait a moment for a call to end, and yield the results whose turn has come."""
        self._pool.stop_if_cancelled()
        if self._calls[0].process:
            self._receive()
        while self._calls and not self._calls[0].process:
            yield self._result_of(self._calls.popleft())

    def _receive(self) -> None:
        from multiprocessing.connection import wait

        running = self._running_calls()
        self._return_workers(keep=len(running) - 1)
        for connection in wait(running, CANCEL_POLL_SECONDS):
            call = running[connection]
            assert call.process is not None
            call.reply, call.result = call.process.end_call(self._usage.name)
            self._pool.give_back(call.process, is_reusable=call.result is not None)
            call.process = None

    def _result_of(self, call: _Call) -> pl.DataFrame:
        """After one call has failed in a process, later results are made again too, as they may lack its effects."""
        if call.reply is None:
            return self._call_here(call.frame)
        if call.result is not None and not self._usage.has_failed:
            self._usage.record(call.frame.height, call.reply.seconds)
            replay(call.reply.output)
            return call.result
        self._usage.has_failed = True
        result = self._call_here(call.frame)
        if call.reply.failure:
            self._pool.keep_in_main_process(self._usage, call.reply.failure)
        return result

    def _call_here(self, frame: pl.DataFrame) -> pl.DataFrame:
        started_at = time.perf_counter()
        cpu_at_start = time.thread_time()
        result = self._function(frame, *self._arguments)
        self._usage.record(frame.height, time.perf_counter() - started_at, time.thread_time() - cpu_at_start)
        return result
