"""Starts, lends and stops worker processes, and keeps them within their share of the memory."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dj_resources.processes.process import WorkerProcess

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
            return sum(process.memory for process in self._processes)

    def has_room_for(self, size: float) -> bool:
        """Return whether a call that takes this many bytes fits in one process's share."""
        return size * self.max_processes <= self._memory

    def take(self) -> WorkerProcess | None:
        """Return an idle process or a new one, or None if there is no room for another."""
        from dj_resources.processes.process import WorkerProcess

        with self._lock:
            if self._idle_processes:
                return self._idle_processes.pop()
            if len(self._processes) >= self.max_processes:
                return None
            process = self._starter.submit(WorkerProcess).result()
            self._processes.append(process)
            return process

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
