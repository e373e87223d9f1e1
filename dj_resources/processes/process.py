"""The main process's handle on one worker process.

A worker is a new interpreter, and not a fork, because the main process has threads. `multiprocessing` would run the
user's script again in it, and its pools cannot tell which call a worker died in.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

import polars as pl
import psutil

from dj_resources.processes.errors import ProcessCrash
from dj_resources.processes.messages import Reply, Request, read_frame, write_frame
from dj_resources.processes.output import log_levels, warning_filters
from dj_resources.processes.position import clear_position, read_position
from dj_resources.processes.usage import PickledFunction

THREAD_COUNT_VARIABLES = ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
EXIT_SECONDS = 5
"""How long a process that has closed its socket is given to end."""


class WorkerProcess:
    """One process, which makes one call at a time. Linux kills it when the thread that created it ends."""

    def __init__(self) -> None:
        self.memory = 0
        """The bytes that it held after its last call."""
        self._is_loading = False
        self._function_ids: set[int] = set()
        self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`stop` closes it)
        self._position = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.connection, worker_end = Pipe()
        descriptors = [worker_end.fileno(), self._scratch.fileno(), self._position.fileno()]
        environment = os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, "1")
        environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        with worker_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dj_resources.processes.worker", *map(str, [os.getpid(), *descriptors])],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,  # Ctrl-C then reaches only the main process, which stops this one.
            )
        self._send((log_levels(), warning_filters()))

    def begin_loading(self, function: PickledFunction) -> None:
        """Have a new process import what a function needs. It takes no call until it `is_ready`."""
        self._is_loading = True
        self._send(Request(function.id, function.data, None, frozenset()))

    def is_ready(self) -> bool:
        if self._is_loading and self.connection.poll():
            # The first call sends the function again, and so meets and reports any failure or crash of this load.
            with suppress(EOFError, OSError):
                self.connection.recv()
            self._is_loading = False
        return not self._is_loading

    def begin_call(
        self, function: PickledFunction, frame: pl.DataFrame, arguments: Sequence[Any], ids_in_use: frozenset[int]
    ) -> None:
        """Start a call, which has ended when `connection` can be read."""
        write_frame(self._scratch, frame)
        clear_position(self._position.fileno())
        self._function_ids &= ids_in_use
        new_function = None if function.id in self._function_ids else function.data
        self._function_ids.add(function.id)
        self._send(Request(function.id, new_function, pickle.dumps(arguments), ids_in_use))

    def _send(self, message: Any) -> None:
        with suppress(ConnectionError):  # It has died, which `end_call` reports.
            self.connection.send(message)

    def end_call(self, name: str) -> tuple[Reply, pl.DataFrame | None]:
        """Return the reply, and the result if there is one. `name` says in an error what was called."""
        try:
            reply: Reply = self.connection.recv()
            self.memory = psutil.Process(self._process.pid).memory_info().rss
        except (EOFError, OSError, psutil.NoSuchProcess):
            position = read_position(self._position.fileno())
            call = f"{name} on {position}" if position else name
            raise ProcessCrash(f"the worker process that ran {call} {self._describe_end()}") from None
        return reply, read_frame(self._scratch) if reply.failure is None else None

    def _describe_end(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self.stop()
        code = self._process.returncode
        if code >= 0:
            return f"exited with the code {code}. Look in that code, and in its libraries, for a call that exits."
        if code == -signal.SIGKILL:
            return "was killed, most likely for lack of memory. Lower compute.workers, or give the machine more memory."
        return f"died of signal {-code} ({signal.strsignal(-code)}). Look for the fault in that code's libraries."

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()
        self._scratch.close()
        self._position.close()
