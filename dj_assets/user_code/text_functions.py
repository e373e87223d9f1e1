"""Calls a user's rule that is a plain function on each text of a frame with one column."""

import numbers
from collections.abc import Callable
from typing import Any

import polars as pl

from dj_resources.compute import Cancelled


class TextFailure(Exception):
    """A function raised this exception's `__cause__` on a text, or else gave a result of the wrong type."""

    def __init__(self, text: str, result: Any = None) -> None:
        super().__init__(f"on {text[:80]!r}")
        self.result = result


def rewrite_each(function: Callable[[str], Any], texts: pl.DataFrame) -> pl.DataFrame:
    return pl.Series(_call_on_each(function, texts, str), dtype=pl.String).to_frame("text")


def measure_each(function: Callable[[str], Any], texts: pl.DataFrame) -> pl.DataFrame:
    results = _call_on_each(function, texts, numbers.Real)
    return pl.Series(list(map(float, results)), dtype=pl.Float64).to_frame("value")


def _call_on_each(function: Callable[[str], Any], texts: pl.DataFrame, result_type: type) -> list[Any]:
    results = []
    for text in texts.to_series().to_list():
        try:
            result = function(text)
        except Cancelled:
            raise
        except Exception as error:
            raise TextFailure(text) from error
        if hasattr(result, "dtype"):  # It is a scalar of NumPy's or torch's.
            result = result.item()
        if not isinstance(result, result_type):
            raise TextFailure(text, result)
        results.append(result)
    return results
