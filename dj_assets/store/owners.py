"""Tells whether the process that left a file is still there. Clocks need not agree: whoever waits does the timing."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from dj_resources.errors import UserError
from dj_resources.storage import Folder

TERM = 30.0
"""Seconds. A process that was killed on another machine delays the next one by this much."""
POLL = 0.1


@cache
def _machine() -> str:
    """Equal only where process ids mean the same. Containers may share a host name, and they share a boot."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}.{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return uuid.uuid4().hex


def new_token() -> bytes:
    return f"{_machine()} {os.getpid()} {uuid.uuid4().hex}".encode()


@contextmanager
def heartbeat(folder: Folder, path: str, renewed: Callable[[float], None] | None = None) -> Iterator[None]:
    """Keeps changing a file, which shows that its owner lives. `renewed` gets the time at which each change began."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(TERM / 10):
            began = time.monotonic()
            with suppress(OSError, UserError):  # The work itself meets the same fault, and reports it.
                folder.renew(path, new_token())
                if renewed:
                    renewed(began)

    thread = threading.Thread(target=beat, name="dj-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _has_died(token: bytes) -> bool:
    machine, pid, *_ = *token.decode(errors="replace").split(), "", ""
    return machine == _machine() and pid.isdecimal() and not Path("/proc", pid).exists()


def is_abandoned(folder: Folder, path: str) -> bool:
    """Waits until the file changes or goes, which gives False, or until its owner is known or taken to be dead."""
    token, since = folder.read(path), time.monotonic()
    while token is not None:
        is_over = _has_died(token) or time.monotonic() - since > TERM
        if folder.read(path) != token:
            break
        if is_over:
            return True
        time.sleep(POLL)
    return False
