"""Calls a user's function on some rows, and gives the JSON of each row's value. It may run in a worker process."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from dj_assets.fields.columns import FieldSchema
from dj_assets.functions.inputs import as_dictionaries, as_frame
from dj_assets.functions.json_values import UnusableResult, encode_json
from dj_assets.functions.single_calls import Function, call_on_batch, call_on_row, checking


def _values_of_texts(function: Function, rows: pl.DataFrame) -> pl.DataFrame:
    return _call_on_each(function, rows["_index"], rows["text"])


def _values_of_rows(function: Function, rows: pl.DataFrame) -> pl.DataFrame:
    return _call_on_each(function, rows["_index"], as_dictionaries(rows))


def _call_on_each(function: Function, indexes: pl.Series, arguments: Iterable[Any]) -> pl.DataFrame:
    values = []
    for index, argument in zip(indexes, arguments, strict=True):
        result = None if argument is None else call_on_row(function, argument, index)
        with checking(index):
            values.append(encode_json(result))
    return pl.Series(values, dtype=pl.String).to_frame("value")


def _values_of_series(function: Function, rows: pl.DataFrame) -> pl.DataFrame:
    texts, keys = rows.get_columns()
    values = _call_once(function, texts.fill_null(""), keys)
    return values.set(texts.is_null(), "null").to_frame("value")


def _values_of_frame(
    function: Function, rows: pl.DataFrame, schema: FieldSchema, types: Mapping[str, Any]
) -> pl.DataFrame:
    return _call_once(function, as_frame(rows, schema, types), rows["_key"]).to_frame("value")


def _call_once(function: Function, argument: pl.Series | pl.DataFrame, keys: pl.Series) -> pl.Series:
    results = call_on_batch(function, argument)
    with checking():
        return pl.Series(map(encode_json, _as_list(results, keys)), dtype=pl.String)


def _as_list(results: Any, keys: pl.Series) -> list[Any]:
    """Return what a function gave for a batch as a value for each row. A frame with `_key` may be in any order."""
    if isinstance(results, pl.DataFrame) and "_key" in results.columns:
        if results["_key"].dtype != pl.String or not results["_key"].sort().equals(keys.sort()):
            raise UnusableResult("a frame that does not have each _key once. Return one row for each.")
        results = keys.to_frame("_key").join(results, "_key", maintain_order="left").drop("_key")
    if isinstance(results, pl.DataFrame):
        results = results.to_series() if results.width == 1 else results.to_dicts()
    if isinstance(results, pl.Series):
        results = results.to_list()
    elif hasattr(results, "tolist"):  # It is an array of NumPy's or torch's.
        results = results.tolist()
    if not isinstance(results, list | tuple):
        raise UnusableResult(f"{results!r:.80}. Return a list, an array or a Series, with a value for each row.")
    if len(results) != len(keys):
        raise UnusableResult(f"{len(results):,} values. Return one for each row.")
    return list(results)


APPLY_BY_INPUT: dict[str, Callable[..., pl.DataFrame]] = {
    "text": _values_of_texts,
    "row": _values_of_rows,
    "texts": _values_of_series,
    "frame": _values_of_frame,
}
