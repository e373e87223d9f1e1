"""The program that a worker process runs. It calls functions on frames until the main process ends it."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any, BinaryIO

import polars as pl

from dj_resources.processes.errors import NeedsMainProcess
from dj_resources.processes.messages import Reply, Request, read_frame, write_frame
from dj_resources.processes.output import start_recording
from dj_resources.processes.position import keep_positions_in

PR_SET_PDEATHSIG = 1
"""From <linux/prctl.h>."""
MAX_JOINED_BYTES = 32 << 20
"""A function that yields more than this for one frame stays in the main process, where its parts need not be joined."""


class _Worker:
    def __init__(self, scratch: BinaryIO, output: list[Any]) -> None:
        self._scratch = scratch
        self._output = output
        self._functions: dict[int, Callable[..., Any]] = {}

    def answer(self, request: Request) -> Reply:
        try:
            return self._call(request)
        except NeedsMainProcess as reason:
            return Reply(failure=str(reason))
        except BaseException as error:  # noqa: BLE001 (the main process makes the call again, and reports its error)
            return Reply(failure=f"in a worker process it raised {type(error).__name__}: {error}")

    def _call(self, request: Request) -> Reply:
        for unused_id in self._functions.keys() - request.ids_in_use:
            del self._functions[unused_id]
        if request.pickled_function is not None:
            self._functions[request.function_id] = pickle.loads(request.pickled_function)
        if request.pickled_arguments is None:
            return Reply()
        arguments = pickle.loads(request.pickled_arguments)
        self._output.clear()  # The main process has already shown what modules print when they are imported.

        frame = read_frame(self._scratch)
        started_at = time.perf_counter()
        result = self._functions[request.function_id](frame, *arguments)
        if not isinstance(result, pl.DataFrame):
            result = _join_parts(result)
        seconds = time.perf_counter() - started_at
        write_frame(self._scratch, result)
        return Reply(seconds, tuple(self._output))


def _join_parts(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    kept: list[pl.DataFrame] = []
    size = 0.0
    for part in parts:
        if size > MAX_JOINED_BYTES:
            raise NeedsMainProcess(f"it makes over {MAX_JOINED_BYTES >> 20} MiB from a few rows")
        kept.append(part)
        size += part.estimated_size()
    return pl.concat(kept)


def _die_with_parent(parent_id: int) -> None:
    """Have Linux kill this process when its parent dies. Elsewhere it ends when it finds its socket closed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_id:
        sys.exit()


def main(parent_id: int, socket_descriptor: int, scratch_descriptor: int, position_descriptor: int) -> None:
    _die_with_parent(parent_id)
    keep_positions_in(position_descriptor)
    faulthandler.enable()  # After a segmentation fault, it prints the line of Python that was running.
    os.set_inheritable(socket_descriptor, False)  # A program that the code starts must not keep the socket open.
    with Connection(socket_descriptor) as connection, open(scratch_descriptor, "r+b", buffering=0) as scratch:
        try:
            worker = _Worker(scratch, start_recording(*connection.recv()))
            while True:
                connection.send(worker.answer(connection.recv()))
        except (EOFError, ConnectionError):
            return  # The main process has gone.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
