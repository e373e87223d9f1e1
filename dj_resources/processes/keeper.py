"""Starts, lends and stops worker processes, and keeps them within their share of the memory."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dj_resources.processes.process import WorkerProcess
    from dj_resources.processes.usage import PickledFunction

SHARE_OF_MEMORY = 0.5
"""The part of `compute.memory` that the processes may take together. The rest is for the tasks' batches."""
MIN_PROCESS_BYTES = 80_000_000
"""What a process is taken to need until one has been seen to need more."""


class ProcessKeeper:
    def __init__(self, workers: int, memory: int) -> None:
        self._workers = workers
        self._memory = int(memory * SHARE_OF_MEMORY)
        self._process_bytes = MIN_PROCESS_BYTES
        self._lock = threading.Lock()
        self._processes: list[WorkerProcess] = []
        self._idle_processes: list[WorkerProcess] = []
        """It includes those that are still starting."""
        # A process dies with the thread that starts it, and this thread lasts as long as the pool.
        self._starter = ThreadPoolExecutor(1, "dj-processes")

    @property
    def max_processes(self) -> int:
        """None at all unless two fit, since one would be no faster than the main process."""
        count = min(self._workers, self._memory // self._process_bytes)
        return count if count > 1 else 0

    @property
    def memory_for_two(self) -> float:
        """The least `compute.memory` in which two processes fit."""
        return 2 * self._process_bytes / SHARE_OF_MEMORY

    @property
    def memory_held(self) -> int:
        with self._lock:
            return sum(process.memory or MIN_PROCESS_BYTES for process in self._processes)

    def has_room_for(self, size: float) -> bool:
        """Return whether a call that takes this many bytes fits in one process's share."""
        return size * self.max_processes <= self._memory

    def take(self, function: PickledFunction, waits_for_start: bool, has_other_calls: bool) -> WorkerProcess | None:
        """Return a process for a call, or None if none is free.

        A new process loads the function in the background, so that work which is about to end does not wait for it.
        The caller meanwhile works on its own thread, unless it `has_other_calls` running in processes.
        """
        from dj_resources.processes.process import WorkerProcess

        with self._lock:
            for process in self._idle_processes:
                if process.is_ready():
                    self._idle_processes.remove(process)
                    return process
            if len(self._processes) >= self.max_processes:
                return None
            needs_callers_core = len(self._processes) + 1 == self._workers and not has_other_calls
            if needs_callers_core and self._idle_processes:
                return None  # Others are still starting, and work should go on somewhere.
            process = self._starter.submit(WorkerProcess).result()
            self._processes.append(process)
            if waits_for_start or needs_callers_core:
                return process
            process.begin_loading(function)
            self._idle_processes.append(process)
            return None

    def give_back(self, process: WorkerProcess) -> None:
        """Keep a process for later calls, unless it has grown so that there are too many."""
        with self._lock:
            self._process_bytes = max(self._process_bytes, process.memory)
            self._idle_processes.append(process)
            self._stop_idle_processes(keep=self.max_processes)

    def stop(self, process: WorkerProcess) -> None:
        """Stop a process that was taken, whatever it is doing."""
        with self._lock:
            self._processes.remove(process)
        process.stop()

    def close(self) -> None:
        with self._lock:
            self._stop_idle_processes(keep=0)
            self._process_bytes = MIN_PROCESS_BYTES

    def _stop_idle_processes(self, keep: int) -> None:
        while self._idle_processes and len(self._processes) > keep:
            process = self._idle_processes.pop()
            self._processes.remove(process)
            process.stop()
