"""What the main process and a worker exchange: small messages over a socket, and rows through a scratch file."""

from typing import Any, BinaryIO, NamedTuple

import polars as pl


class Request(NamedTuple):
    """Asks for a function to be called on the frame in the scratch file."""

    function_id: int
    pickled_function: bytes | None
    """None if the worker has been sent it before."""
    pickled_arguments: bytes | None
    """None if the function is only to be loaded."""
    ids_in_use: frozenset[int]
    """The worker may forget any other function."""


class Reply(NamedTuple):
    """Says that the result has replaced the frame in the scratch file, unless it has a `failure`."""

    seconds: float = 0
    """How long the call took."""
    output: tuple[Any, ...] = ()
    """What the call printed, logged and warned of."""
    failure: str | None = None
    """Why there is no result, in words that follow "because"."""


def write_frame(scratch: BinaryIO, frame: pl.DataFrame) -> None:
    scratch.seek(0)
    frame.write_ipc(scratch, compression="uncompressed")
    scratch.truncate()


def read_frame(scratch: BinaryIO) -> pl.DataFrame:
    """Return a copy of the frame. A mapping of the file would change when the next frame is written."""
    scratch.seek(0)
    return pl.read_ipc(scratch.read())
