"""Keeps garbage collection from deleting files while a run may be using them. Any number of runs may overlap.

Each run, and each garbage collection, keeps a file of its own under `PRESENT` in the output folder. A collection also
writes the file `COLLECTING`. A run and a collection each write their file first and then look for the other's, so if
both start at once, at least one of them sees the other. A run that sees a collection waits, and a collection that sees
a run gives up.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dj_assets.store import liveness
from dj_resources.errors import UserError
from dj_resources.storage import Folder

PRESENT = ".work/present"
COLLECTING = ".work/collecting"
DONE = b"done "
"""`COLLECTING` starts with this once the collection has ended."""


@contextmanager
def run_lock(folder: Folder) -> Iterator[bytes | None]:
    """Keep collections out, after waiting for any that is under way. Yield the value of `last_collection`."""
    with _announce_presence(folder):
        state = last_collection(folder)
        while state and not state.startswith(DONE):
            if liveness.is_abandoned(folder, COLLECTING):
                _mark_collection_done(folder)
            state = last_collection(folder)
        yield state


@contextmanager
def gc_lock(folder: Folder) -> Iterator[None]:
    """Keep runs and other collections out. Raise UserError if either is under way."""
    with _announce_presence(folder) as presence_name:
        _require_no_one_else(folder, presence_name)  # Of two collections that start together, neither gets past this.
        try:
            with _keep_alive(folder, COLLECTING):
                _require_no_one_else(folder, presence_name)  # A run may have started before it could see COLLECTING.
                yield
        finally:
            _mark_collection_done(folder)


def last_collection(folder: Folder) -> bytes | None:
    """Return a value that changes whenever files may have been collected, or None before the first collection."""
    return folder.read(COLLECTING)


def other_runs_are_active(folder: Folder) -> bool:
    """Return whether any run or collection is present besides the caller, who has to hold `run_lock`.

    A run that was killed counts until the next collection.
    """
    present = list(folder.child(PRESENT).walk(lambda _: True))
    return len(present) > 1


@contextmanager
def _announce_presence(folder: Folder) -> Iterator[str]:
    """Keep a file under `PRESENT`, and yield its name."""
    name = uuid.uuid4().hex
    path = f"{PRESENT}/{name}"
    try:
        with _keep_alive(folder, path):
            yield name
    finally:
        # An error here would hide an earlier one, and a file that stays is later found to be abandoned.
        with suppress(OSError, UserError):
            folder.remove(path)


@contextmanager
def _keep_alive(folder: Folder, path: str) -> Iterator[None]:
    """Write a file, and keep renewing it to show that this process lives."""
    folder.write(path, liveness.new_token())
    with liveness.heartbeat(folder, path):
        yield


def _require_no_one_else(folder: Folder, presence_name: str) -> None:
    """Raise UserError if another live process is present, and remove the files of dead ones."""
    others = list(folder.child(PRESENT).walk(lambda name: name != presence_name))
    for entry in others:
        path = f"{PRESENT}/{entry.path}"
        if not liveness.is_abandoned(folder, path):
            raise UserError(f"{folder.location}: a run is in progress, so nothing is deleted. Try again after it.")
        folder.remove(path)


def _mark_collection_done(folder: Folder) -> None:
    folder.write(COLLECTING, DONE + liveness.new_token())
