"""Spreads a series of calls over worker processes, and gives their results in order.

One process works in place of the calling thread, which only waits, and each other one in place of an idle worker. So
no more cores are busy than `compute.workers`.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from dj_resources.processes.keeper import ProcessKeeper
from dj_resources.processes.output import replay
from dj_resources.processes.usage import PickledFunction, Usage

if TYPE_CHECKING:
    import threading

    import polars as pl

    from dj_resources.processes.messages import Reply
    from dj_resources.processes.process import WorkerProcess

    FrameFunction = Callable[..., pl.DataFrame | Iterable[pl.DataFrame]]
    Parts = Iterator[pl.DataFrame]

POLL_SECONDS = 0.02
"""How often a waiting stream looks for an idle worker, and at whether the run has been cancelled."""


class Pool(Protocol):
    """What a stream needs of its pool."""

    workers: int
    idle_workers: threading.Semaphore
    keeper: ProcessKeeper
    stop_if_cancelled: Callable[[], None]

    def prepare_to_send(self, usage: Usage, function: FrameFunction, frame: pl.DataFrame) -> PickledFunction | None: ...

    def keep_in_main_process(self, usage: Usage, reason: str) -> None: ...

    def ids_in_use(self) -> frozenset[int]: ...


@dataclass
class _Call:
    frame: pl.DataFrame
    process: WorkerProcess | None = None
    """The process that is working on it now."""
    reply: Reply | None = None
    result: pl.DataFrame | None = None


class Stream:
    def __init__(self, pool: Pool, usage: Usage, function: FrameFunction, arguments: Sequence[Any]) -> None:
        self._pool = pool
        self._usage = usage
        self._function = function
        self._arguments = arguments
        self._calls: deque[_Call] = deque()
        self._borrowed_workers = 0

    def results(self, frames: Iterable[pl.DataFrame]) -> Generator[Parts]:
        max_calls = 2 * self._pool.workers  # Results take memory while they wait for an earlier, slower one.
        try:
            for frame in frames:
                self._pool.stop_if_cancelled()
                while len(self._calls) >= max_calls or not self._begin(frame):
                    yield from self._finish_some()
                while self._calls and not self._calls[0].process:
                    yield from self._finish_some()
            while self._calls:
                yield from self._finish_some()
        finally:
            for process in self._busy_processes():
                self._pool.keeper.stop(process)
            self._return_workers(keep=0)

    def _busy_processes(self) -> dict[WorkerProcess, _Call]:
        return {call.process: call for call in self._calls if call.process}

    def _begin(self, frame: pl.DataFrame) -> bool:
        """Send the frame to a process, or queue it for this thread. Return False if a call has to end first."""
        busy_count = len(self._busy_processes())
        if busy_count > self._borrowed_workers and not self._borrow_worker():
            return False
        pickled = self._pool.prepare_to_send(self._usage, self._function, frame)
        process = self._pool.keeper.take(pickled, self._usage.has_much_work, busy_count > 0) if pickled else None
        if pickled and process:
            self._calls.append(_Call(frame, process))
            process.begin_call(pickled, frame, self._arguments, self._pool.ids_in_use())
            return True
        self._return_workers(keep=max(busy_count - 1, 0))
        if busy_count == 0:
            self._calls.append(_Call(frame))
        return busy_count == 0

    def _borrow_worker(self) -> bool:
        is_borrowed = self._pool.idle_workers.acquire(blocking=False)
        if is_borrowed:
            self._borrowed_workers += 1
        return is_borrowed

    def _return_workers(self, keep: int) -> None:
        while self._borrowed_workers > keep:
            self._borrowed_workers -= 1
            self._pool.idle_workers.release()

    def _finish_some(self) -> Iterator[Parts]:
        """Wait a moment for a call to end, and yield the results whose turn has come."""
        self._pool.stop_if_cancelled()
        if self._calls[0].process:
            self._receive()
        while self._calls and not self._calls[0].process:
            yield self._result_of(self._calls.popleft())

    def _receive(self) -> None:
        from multiprocessing.connection import wait

        busy = self._busy_processes()
        self._return_workers(keep=len(busy) - 1)
        ready = wait([process.connection for process in busy], POLL_SECONDS)
        for process, call in busy.items():
            if process.connection not in ready:
                continue
            call.reply, call.result = process.end_call(self._usage.name)
            call.process = None
            if call.result is None:  # It may be left with half of an import, or of a model.
                self._pool.keeper.stop(process)
            else:
                self._pool.keeper.give_back(process)

    def _result_of(self, call: _Call) -> Parts:
        """After one call has failed in a process, later results are made again too, as they may lack its effects."""
        if call.reply and call.result is not None and not self._usage.has_failed:
            self._usage.record(call.frame.height, call.reply.seconds, call.result.estimated_size())
            replay(call.reply.output)
            yield call.result
            return
        failure = call.reply.failure if call.reply else None
        if failure is not None:
            self._usage.has_failed = True
        yield from self._call_here(call.frame)
        if failure is not None:
            self._pool.keep_in_main_process(self._usage, failure)

    def _call_here(self, frame: pl.DataFrame) -> Parts:
        """Call the function on this thread. The time that the caller spends on each part does not count."""
        parts = self._parts_for(frame)
        seconds = 0.0
        cpu_seconds = 0.0
        size = 0.0
        while True:
            started_at = time.perf_counter()
            cpu_at_start = time.thread_time()
            part = next(parts, None)
            seconds += time.perf_counter() - started_at
            cpu_seconds += time.thread_time() - cpu_at_start
            if part is None:
                break
            size += part.estimated_size()
            yield part
        self._usage.record(frame.height, seconds, size)
        self._usage.record_here(frame.height, cpu_seconds)

    def _parts_for(self, frame: pl.DataFrame) -> Parts:
        import polars as pl

        result = self._function(frame, *self._arguments)
        yield from [result] if isinstance(result, pl.DataFrame) else result
