"""Keeps track of the fields that a text was joined from, so that `export.file` can write them apart again.

Only the rows of a source that names several texts have the column `_texts`. It is a JSON list with an item for each of
those fields: null if the row lacks it, or else its length in characters within `text`. Once a cleaner has changed the
text, the items are the cleaned values themselves.
"""

import json
from collections.abc import Callable, Sequence

import polars as pl

SEPARATOR = "\n\n"


def join_texts(columns: Sequence[pl.Series]) -> tuple[pl.Series, pl.Series]:
    """Return `text` and `_texts`. Empty values are left out of the text, which is null if all values are null."""
    frame = pl.DataFrame({str(index): column.cast(pl.String) for index, column in enumerate(columns)})
    parts = [pl.col(name) for name in frame.columns]
    joined = pl.concat_str([part.replace("", None) for part in parts], separator=SEPARATOR, ignore_nulls=True)
    lengths = pl.concat_str([part.str.len_chars().cast(pl.String).fill_null("null") for part in parts], separator=",")
    has_any_part = pl.coalesce(parts).is_not_null()
    result = frame.select(text=pl.when(has_any_part).then(joined), lengths="[" + lengths + "]")
    return result["text"], result["lengths"]


def split_texts(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Return the fields that the rows' texts were joined from, as columns with these names."""
    values = list(map(_split_text, rows["text"], rows["_texts"]))
    return pl.DataFrame(values, schema=dict.fromkeys(names, pl.String), orient="row")


def _split_text(text: str, items: str) -> list[str | None]:
    """Return the value of each field, given a row's `text` and `_texts`."""
    values: list[str | None] = []
    start = 0
    for item in json.loads(items):
        if not isinstance(item, int):
            values.append(item)
            continue
        values.append(text[start : start + item])
        if item > 0:
            start += item + len(SEPARATOR)
    return values


def rewrite_parts(rows: pl.DataFrame, new_texts: pl.Series, rewrite: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Return the rows' `_texts` after a cleaner, `rewrite`, has changed their texts to `new_texts`."""
    positions = (rows["text"] != new_texts).arg_true()
    if positions.is_empty():
        return rows["_texts"]
    old_rows = list(map(_split_text, rows["text"].gather(positions), rows["_texts"].gather(positions)))
    old_values = [value for values in old_rows for value in values if value is not None]
    new_values = iter(rewrite(pl.Series(old_values, dtype=pl.String)))
    new_rows = [[None if value is None else next(new_values) for value in values] for values in old_rows]
    return rows["_texts"].clone().scatter(positions, [json.dumps(values, ensure_ascii=False) for values in new_rows])


def as_one_text(parts: pl.Series, old_texts: pl.Series, new_texts: pl.Series) -> pl.Series:
    """Return the rows' `_texts` after a map has replaced their texts. A new text counts as the first field alone."""
    positions = (old_texts != new_texts).arg_true()
    if positions.is_empty():
        return parts
    other_fields = ",null" * (len(json.loads(parts[0])) - 1)
    new_parts = "[" + new_texts.gather(positions).str.len_chars().cast(pl.String) + f"{other_fields}]"
    return parts.clone().scatter(positions, new_parts)
