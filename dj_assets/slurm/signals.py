"""Turns the signals that would kill the submitter into Ctrl-C, so that it cancels its jobs first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fatal_signals_as_interrupt() -> Iterator[None]:
    """A signal that the program handles or ignores, as `nohup` does with SIGHUP, is left as it is."""
    replaced = []
    if threading.current_thread() is threading.main_thread():  # Only that thread may handle signals.
        replaced = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in replaced:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in replaced:
            signal.signal(number, signal.SIG_DFL)
