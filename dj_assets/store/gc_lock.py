"""Keeps `gc` and runs apart. Each announces itself and then looks for the other, so at least one of them sees."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dj_assets.store import owners
from dj_resources.errors import UserError
from dj_resources.storage import Folder

PRESENT, COLLECTING = ".work/present", ".work/collecting"
DONE = b"done "


@contextmanager
def _beating(folder: Folder, path: str) -> Iterator[None]:
    folder.write(path, owners.new_token())
    with owners.heartbeat(folder, path):
        yield


@contextmanager
def _present(folder: Folder) -> Iterator[str]:
    name = uuid.uuid4().hex
    try:
        with _beating(folder, f"{PRESENT}/{name}"):
            yield name
    finally:
        with suppress(OSError, UserError):  # One that stays is found abandoned, and an error here would hide the first.
            folder.remove(f"{PRESENT}/{name}")


def last_collection(folder: Folder) -> bytes | None:
    """Changes whenever files may have been collected."""
    return folder.read(COLLECTING)


@contextmanager
def run_lock(folder: Folder) -> Iterator[bytes | None]:
    """Waits for any `gc` to end, and gives `last_collection`."""
    with _present(folder):
        while (state := last_collection(folder)) and not state.startswith(DONE):
            if owners.is_abandoned(folder, COLLECTING):
                folder.write(COLLECTING, DONE + owners.new_token())
        yield state


def other_runs_are_active(folder: Folder) -> bool:
    """For a run that is inside `run_lock` itself. One that was killed counts until the next collection."""
    return len(list(folder.child(PRESENT).walk(lambda _: True))) > 1


@contextmanager
def gc_lock(folder: Folder) -> Iterator[None]:
    def check_alone(own: str) -> None:
        for entry in list(folder.child(PRESENT).walk(lambda name: name != own)):
            if not owners.is_abandoned(folder, path := f"{PRESENT}/{entry.path}"):
                raise UserError(f"{folder.location}: a run is in progress, so nothing is deleted. Try again after it.")
            folder.remove(path)

    with _present(folder) as own:
        check_alone(own)  # Of two collectors, neither gets past this.
        try:
            with _beating(folder, COLLECTING):
                check_alone(own)
                yield
        finally:
            folder.write(COLLECTING, DONE + owners.new_token())
