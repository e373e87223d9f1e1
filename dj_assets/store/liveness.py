"""Tells whether the process that owns a lock file in the output folder is still alive.

The file holds a *token*: the owner's machine, its process id and a random part. The owner keeps writing new tokens, and
counts as dead once the token has stayed the same for `TIMEOUT` seconds, or at once if its process is known to be gone.
The process that waits does the timing, so the machines' clocks need not agree.
"""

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

TIMEOUT = 30.0
"""In seconds. A process that was killed on another machine delays the next one by this much."""
HEARTBEATS_PER_TIMEOUT = 10
POLL_INTERVAL = 0.1
"""The seconds between two looks at a lock file."""


@cache
def _machine_id() -> str:
    """Return a string that is the same for two processes only if process ids mean the same to both.

    It includes the PID namespace, because containers share their host's boot id, and may share its host name.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}.{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return uuid.uuid4().hex


def new_token() -> bytes:
    return f"{_machine_id()} {os.getpid()} {uuid.uuid4().hex}".encode()


@contextmanager
def heartbeat(folder: Folder, path: str, on_renewal: Callable[[float], None] | None = None) -> Iterator[None]:
    """Keep writing new tokens to a file from another thread.

    After each write, `on_renewal` is called with the `time.monotonic()` at which that write began.
    """
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(TIMEOUT / HEARTBEATS_PER_TIMEOUT):
            began = time.monotonic()
            with suppress(OSError, UserError):  # The main work will meet the same fault, and report it.
                folder.overwrite_in_place(path, new_token())
                if on_renewal:
                    on_renewal(began)

    thread = threading.Thread(target=beat, name="dj-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _is_known_dead(token: bytes) -> bool:
    """Return whether the token is that of a process on this machine that has ended."""
    parts = token.decode(errors="replace").split()
    if len(parts) < 2:
        return False
    machine, pid = parts[:2]
    return machine == _machine_id() and pid.isdecimal() and not Path("/proc", pid).exists()


def is_abandoned(folder: Folder, path: str) -> bool:
    """Wait, and return True once the file's owner counts as dead, or False once the file changes or is removed."""
    token = folder.read(path)
    if token is None:
        return False
    waiting_since = time.monotonic()
    while True:
        counts_as_dead = _is_known_dead(token) or time.monotonic() - waiting_since > TIMEOUT
        # Read after judging: an owner that released the file and then ended has not abandoned it.
        if folder.read(path) != token:
            return False
        if counts_as_dead:
            return True
        time.sleep(POLL_INTERVAL)
