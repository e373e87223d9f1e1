"""Calls a user's function once, and notes which row a failure is about. It may run in a worker process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import polars as pl

from dj_assets.functions.json_values import UnusableResult
from dj_resources.compute import Cancelled

Function = Callable[[Any], Any]


class CallFailure(Exception):
    """A function raised this exception's `__cause__`, or else returned what its message says."""

    def __init__(
        self, message: str = "", index: int | None = None, batch: pl.Series | pl.DataFrame | None = None
    ) -> None:
        super().__init__(message)
        self.index = index
        """The row's place in its batch, if the failure is about one row."""
        self.batch = batch
        """What the function was given, if it raised on a batch."""


def call_in_full(function: Function, argument: Any) -> Any:
    """Return the function's result. A generator's is a list."""
    result = function(argument)
    if not isinstance(result, Iterator):
        return result
    # A generator may change a dictionary after it has yielded it.
    return [deepcopy(item) if isinstance(item, dict) else item for item in result]


def call_on_row(function: Function, argument: Any, index: int) -> Any:
    try:
        return function(argument)
    except Cancelled:
        raise
    except (Exception, SystemExit) as error:
        raise CallFailure(index=index) from error


def call_on_batch(function: Function, batch: pl.Series | pl.DataFrame) -> Any:
    """The function is given a copy, which it may change."""
    try:
        return function(batch.clone())
    except Cancelled:
        raise
    except (Exception, SystemExit) as error:
        raise CallFailure(batch=batch) from error


@contextmanager
def checking(index: int | None = None) -> Iterator[None]:
    """Turn an `UnusableResult` in the block into a failure of one row, or else of the whole batch."""
    try:
        yield
    except UnusableResult as error:
        raise CallFailure(str(error), index) from None
