"""Lets `run`, `status` and `read` work inside the user's program, such as a notebook's kernel, without changing it.

- Dagster replaces the handlers of SIGINT and SIGTERM, but only on the main thread. So a run has a thread of its own,
  which also keeps it clear of the caller's event loop.
- Importing Polars replaces the handler of SIGINT, below Python's `signal` module. That handler is put back.
- Importing Rich, as Dagster does, draws a random number. The state of `random` is put back.
- Libraries set environment variables and add warning filters when they are first imported. Those are taken out again.
"""

import contextvars
import ctypes
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

from dj_resources.compute import INTERRUPT_POLL_SECONDS, Cancelled, Compute

T = TypeVar("T")
R = TypeVar("R")

LIBRARY_VARIABLES = (
    *("_RJEM_", "MIMALLOC_", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OMP_WAIT_POLICY"),
    *("GCSFS_", "KMP_", "TORCHINDUCTOR_", "TOKENIZERS_"),
)
"""How the names start that libraries set for themselves. Any other variable may be from a thread of the user's."""
SIGACTION_BYTES = 512
"""More than `struct sigaction` takes on any platform."""

_one_run_at_a_time = threading.Lock()


class GuestCompute(Compute):
    """A `Compute` that leaves the libraries' thread pools to the user's program, and that another thread can stop."""

    _is_interrupted = False

    def limit_libraries(self) -> None:
        """Do nothing, because a limit would hold for the user's own work too, until the process ends."""

    def interrupt(self) -> None:
        """End the running tasks and refuse later ones, as Ctrl-C would."""
        self._is_interrupted = True
        self.cancel()

    def stop_if_cancelled(self) -> None:
        if self._is_interrupted:
            raise Cancelled
        super().stop_if_cancelled()

    def run_tasks(
        self, task: Callable[[T], R], items: Sequence[T], is_small: Callable[[T], bool] = lambda item: False
    ) -> list[R]:
        try:
            return super().run_tasks(task, items, is_small)
        except Cancelled:
            if self._is_interrupted:
                raise KeyboardInterrupt from None
            raise


def call_on_own_thread(work: Callable[[], None], stop: Callable[[], None]) -> None:
    """Do the work on a new thread, after any earlier such work has ended, and raise what it raises.

    On Ctrl-C, call `stop` and wait for the work to end. A second Ctrl-C leaves it to end in the background.
    """
    outcome: Future[None] = Future()
    has_ended = threading.Event()

    def do_work() -> None:
        try:
            with _one_run_at_a_time:
                if outcome.set_running_or_notify_cancel():
                    work()
                    outcome.set_result(None)
        except BaseException as error:  # noqa: BLE001  The calling thread raises it.
            outcome.set_exception(error)
        finally:
            has_ended.set()

    # The context says, among other things, which of a notebook's cells the output belongs to.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(do_work,), name="dj-run", daemon=True)
    try:
        thread.start()
        _wait_for(has_ended)
    except BaseException:
        stop()
        if not outcome.cancel():
            _wait_for(has_ended)
        raise
    outcome.result()


def _wait_for(event: threading.Event) -> None:
    while not event.wait(INTERRUPT_POLL_SECONDS):
        pass


class _LibraryChanges:
    """Takes out what libraries have added to the process, when the last of any overlapping calls ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_calls = 0
        self._users_variables: dict[str, str] = {}
        self._users_filters: list[Any] = []
        self._library_filters: list[Any] = []
        """They are put back for each later call, because a library adds its filters only once."""

    def begin(self) -> None:
        with self._lock:
            self._open_calls += 1
            if self._open_calls == 1:
                self._users_variables = _library_variables()
                self._users_filters = list(warnings.filters)
                _set_warning_filters([*self._library_filters, *self._users_filters])

    def end(self) -> None:
        with self._lock:
            self._open_calls -= 1
            if self._open_calls:
                return
            for name in _library_variables().keys() - self._users_variables.keys():
                del os.environ[name]
            os.environ.update(self._users_variables)
            self._library_filters = [entry for entry in warnings.filters if entry not in self._users_filters]
            _set_warning_filters(self._users_filters)


_library_changes = _LibraryChanges()


def _library_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(LIBRARY_VARIABLES)}


def _set_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # Unlike a change to the list, this also clears what Python has cached.
    assert isinstance(warnings.filters, list)
    warnings.filters.extend(filters)


@contextmanager
def leaving_process_unchanged() -> Iterator[None]:
    _library_changes.begin()
    try:
        _import_polars_without_its_handler()
        _import_rich_without_its_draw()
        yield
    finally:
        _library_changes.end()


def _import_polars_without_its_handler() -> None:
    if "polars" in sys.modules:
        return
    sigaction = ctypes.CDLL(None).sigaction
    handler = ctypes.create_string_buffer(SIGACTION_BYTES)
    sigaction(signal.SIGINT, None, handler)
    try:
        import_module("polars")
    finally:
        sigaction(signal.SIGINT, handler, None)


def _import_rich_without_its_draw() -> None:
    if "rich.style" in sys.modules:
        return
    state = random.getstate()
    import_module("rich.style")
    random.setstate(state)
