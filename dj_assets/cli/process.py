"""Settings that affect the whole process. Only the command changes them, never a program's import of dj_assets."""

import ctypes
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dj_assets.api.glibc import has_glibc
from dj_assets.cli.messages import print_warning
from dj_resources.control_codes import EscapingFormatter, printable_lines

# The parameters of glibc's `mallopt`, from <malloc.h>.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3

MIB = 1 << 20
MANY_MODULES = 100
"""After this many imports, the new objects are taken to be theirs, and to live as long as the process."""
DAGSTER_LOAD_SECONDS = 6
"""About how long Dagster takes to load and start its run, while steps share the cores with it."""
THREAD_SWITCH_SECONDS = 0.0001
"""Python's default is 5 ms, which a worker would wait dozens of times for each batch."""
INTERRUPT_EXCEPTIONS = ("KeyboardInterrupt", "DagsterExecutionInterruptedError")
"""The exceptions that Ctrl-C raises. They are matched by name, so that Dagster need not be imported."""
RESEND_DELAY_SECONDS = 0.01
"""Long enough for the finalizer that dropped an interrupt to have returned."""


def collect_garbage_rarely() -> None:
    """Make Python's garbage collector run rarely, and pass over what imports have made.

    Imports create hundreds of thousands of objects and little garbage. Scanning them would take a fifth of start-up.
    """
    known_modules = 0

    def freeze_after_imports(phase: str, _: dict[str, int]) -> None:
        nonlocal known_modules
        if phase == "start" and len(sys.modules) >= known_modules + MANY_MODULES:
            known_modules = len(sys.modules)
            gc.freeze()

    gc.set_threshold(200_000, 20, 20)  # The first is how many new objects there may be between two collections.
    gc.callbacks.append(freeze_after_imports)


def switch_threads_often_at_first() -> None:
    """Let a worker that returns from native code have the interpreter soon, while another thread loads Dagster.

    Later this would only slow down threads that all run Python.
    """
    restore = threading.Timer(DAGSTER_LOAD_SECONDS, sys.setswitchinterval, [sys.getswitchinterval()])
    restore.daemon = True
    restore.start()
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)


def reuse_memory() -> None:
    """Make glibc keep freed memory for the next batch.

    By default glibc hands each batch's memory back to Linux, and faulting it in again can cost as much as the work.
    """
    if has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MIB)  # Smaller blocks come from the heap, where they can be reused.
        mallopt(M_TRIM_THRESHOLD, 128 * MIB)  # The heap shrinks only when this much is free at its top.
        mallopt(M_TOP_PAD, 64 * MIB)  # The heap grows by this much more than is asked for.


def escape_logs_and_tracebacks() -> None:
    """Escape control codes in what libraries log and in the traceback of a bug. Either may quote a user's file."""

    def print_traceback(*exception_info: Any) -> None:
        sys.stderr.write(printable_lines("".join(traceback.format_exception(*exception_info))))

    sys.excepthook = print_traceback
    assert logging.lastResort is not None
    logging.lastResort.setFormatter(EscapingFormatter())  # It prints the records of a library that has no handler.


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_warning(record.getMessage())


def print_logged_warnings() -> None:
    """Print what the resources log, such as a model server's full cache, like the command's other warnings."""
    logging.getLogger("dj_resources").addHandler(_WarningPrinter(logging.WARNING))


def resend_dropped_interrupts() -> None:
    """Send a Ctrl-C again if it lands in a finalizer, where Python ignores any exception."""
    previous_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type.__name__ in INTERRUPT_EXCEPTIONS:
            threading.Timer(RESEND_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
        else:
            previous_hook(unraisable)

    sys.unraisablehook = hook


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Make SIGTERM act like Ctrl-C, so that a model's replies in flight are awaited and kept.

    Dagster does the same, but a trial has no Dagster, and any other run begins its steps before Dagster has loaded.
    """
    if threading.current_thread() is not threading.main_thread():  # Only that thread may handle signals.
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
