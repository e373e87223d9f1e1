"""A lease, so that only one run at a time publishes a dataset or a blend.

The lease is a file that its owner creates and keeps renewing. It expires once the renewals stop. An expired lease is
never deleted, since another run could have just taken its place. It is marked as expired instead, and everyone who
wants the lease goes on to the file with the next number.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dj_assets.store import liveness
from dj_resources.errors import UserError
from dj_resources.storage import Folder

SAFE_SHARE_OF_TIMEOUT = 0.8
"""After a renewal, the owner counts on its lease for this share of the time that other runs wait before taking over.
The rest of that time lets it finish a write."""


@contextmanager
def lease(folder: Folder, name: str) -> Iterator[Callable[[], None]]:
    """Wait for the lease on the dataset or blend `name`, and hold it. `folder` is the output folder.

    Yield a function that raises if the lease may have expired.
    """
    path = _acquire(folder, name)
    safe_seconds = liveness.TIMEOUT * SAFE_SHARE_OF_TIMEOUT
    valid_until = time.monotonic() + safe_seconds

    def extend(renewal_began: float) -> None:
        nonlocal valid_until
        if time.monotonic() < valid_until:  # After a gap, another run may have taken over.
            valid_until = renewal_began + safe_seconds

    def require_still_held() -> None:
        if time.monotonic() > valid_until:
            raise UserError(
                f"{name}: {folder.locate(path)} could not be renewed in time, so another run may have published since."
                " Run again."
            )

    try:
        with liveness.heartbeat(folder, path, extend):
            yield require_still_held
    finally:
        folder.remove(path)


def _acquire(folder: Folder, name: str) -> str:
    """Wait until this process has created the first of the lease's files that has not expired, and return its path."""
    number = 0
    while True:
        path = f".work/leases/{name}.{number}"
        expiry_marker = f"{path}.expired"
        if folder.size(expiry_marker) is not None:  # The marker exists.
            number += 1
        elif folder.create(path, liveness.new_token()):
            return path
        elif liveness.is_abandoned(folder, path):
            folder.write(expiry_marker, b"")
