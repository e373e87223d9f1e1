"""A lease, so that one run at a time publishes a name. Its owner renews it, and it expires once that has stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dj_assets.store import owners
from dj_resources.errors import UserError
from dj_resources.storage import Folder


@contextmanager
def lease(folder: Folder, name: str) -> Iterator[Callable[[], None]]:
    """Waits for the lease, and gives a function that raises if it may have expired.

    An expired lease is never deleted, since another run could have just taken its place. It is passed by instead:
    each contender goes on to the next number.
    """
    number = 0
    while not _take(folder, _path(name, number)):
        number += 1
    path = _path(name, number)
    safe_seconds = owners.TERM * 0.8
    valid_until = time.monotonic() + safe_seconds

    def extend(renewal_began: float) -> None:
        nonlocal valid_until
        if time.monotonic() < valid_until:  # After a gap, another run may have passed the lease by.
            valid_until = renewal_began + safe_seconds

    def check() -> None:
        if time.monotonic() > valid_until:
            raise UserError(
                f"{name}: {folder.locate(path)} could not be renewed in time, so another run may have published since."
                " Run again."
            )

    try:
        with owners.heartbeat(folder, path, extend):
            yield check
    finally:
        folder.remove(path)


def _path(name: str, number: int) -> str:
    return f".work/leases/{name}.{number}"


def _take(folder: Folder, path: str) -> bool:
    """True once this lease is ours, and False if it was abandoned."""
    while folder.size(f"{path}.expired") is None:
        if folder.create(path, owners.new_token()):
            return True
        if owners.is_abandoned(folder, path):
            folder.write(f"{path}.expired", b"")
    return False
