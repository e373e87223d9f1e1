"""Lets a function say which item it is working on, so that the error names that item if its process dies.

The position is kept in a file that the main process has open too, because a process that dies can send no message.
"""

import os

MAX_POSITION_BYTES = 4096

_descriptor: int | None = None


def keep_positions_in(descriptor: int) -> None:
    global _descriptor
    _descriptor = descriptor


def note_position(item: str) -> None:
    """Name the item that is next. In the main process this does nothing."""
    if _descriptor is not None:
        os.pwrite(_descriptor, item.encode(errors="backslashreplace") + b"\0", 0)


def clear_position(descriptor: int) -> None:
    os.pwrite(descriptor, b"\0", 0)


def read_position(descriptor: int) -> str:
    """Return the item that a worker named last, or an empty string."""
    return os.pread(descriptor, MAX_POSITION_BYTES, 0).partition(b"\0")[0].decode(errors="replace")
