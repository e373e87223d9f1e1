"""An expiring lease, so that one run at a time publishes a name."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dj_assets.store import owners
from dj_resources.errors import UserError
from dj_resources.storage import Folder


@contextmanager
def lease(folder: Folder, name: str) -> Iterator[Callable[[], None]]:
    """Waits for the lease, and gives a function that raises if it may have run out.

    An expired lease is never deleted, since another run could have just taken its place. It is passed by instead:
    each contender goes on to the next number.
    """
    number = 0
    while not _take(folder, path := f".work/leases/{name}.{number}"):
        number += 1
    deadline = time.monotonic() + owners.TERM * 0.8

    def check() -> None:
        if time.monotonic() > deadline:
            raise UserError(f"{name}: publishing took too long to be sure that no other run overtook it. Run again.")

    try:
        yield check
    finally:
        folder.remove(path)


def _take(folder: Folder, path: str) -> bool:
    """True once this lease is ours, and False if it was abandoned."""
    while folder.size(f"{path}.expired") is None:
        if folder.create(path, owners.new_token()):
            return True
        if owners.is_abandoned(folder, path):
            folder.write(f"{path}.expired", b"")
    return False
