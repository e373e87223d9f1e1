"""Dotted paths into a record's other fields, and `keep_fields`. Both rescan the JSON, so values stay as written."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io import json_kernel as kernel
from dj_assets.io.json_scan import Scanned, scan, set_aside_unfit
from dj_assets.io.records import Parsed
from dj_assets.recipe import SourceConfig
from dj_assets.rows.serialize import merge_json_objects


def fill_nested(parsed: Parsed, source: SourceConfig) -> None:
    """A field whose own name has the dots comes first. A nested text leaves its object, as any text does."""
    for name, setting in source.named.items():
        if "." in name and parsed.fields is not None and name in parsed.columns and parsed.columns[name].null_count:
            own, take = pl.Series(parsed.columns[name]), setting == "source.text" and name != source.id
            values, kinds, rest = _pluck(pl.Series(parsed.fields), name.split("."), take)
            kinds = np.where(own.is_null().to_numpy(), kinds, kernel.STRING)
            own = values.zip_with(own.is_null() & pl.Series(kinds != kernel.ABSENT), own.cast(pl.String))
            parsed.columns[name], parsed.fields = arrays.to_array(own), arrays.to_array(rest)
            set_aside_unfit(parsed, name, kinds, source)


def rows_with(fields: pa.Array, names: Sequence[str]) -> list[int]:
    """The positions of the rows that may have one of these fields, found without parsing."""
    keys = {json.dumps(name.rpartition(".")[2], ensure_ascii=escape) for name in names for escape in (False, True)}
    return pl.Series(fields).str.contains_any(list(keys)).arg_true().to_list() if keys else []


def _scan(objects: pl.Series, names: Sequence[str], taken: int) -> Scanned:
    scanned = scan(arrays.utf8(objects + "\n")[0], names, taken)
    assert len(scanned.rest) == len(objects)
    return scanned


def _inner(scanned: Scanned) -> tuple[pl.Series, pl.Series]:
    """Where the first named field is an object, and those objects, with `{}` elsewhere."""
    values = pl.Series(scanned.values[0])
    is_object = pl.Series(scanned.kinds[:, 0] == kernel.NESTED) & values.str.starts_with("{")
    return is_object, values.zip_with(is_object, pl.Series(["{}"]))


def _under(name: str, objects: pl.Series) -> pl.Series:
    return f"{{{json.dumps(name, ensure_ascii=False)}:" + objects + "}"


def _pluck(objects: pl.Series, path: Sequence[str], take: bool) -> tuple[pl.Series, arrays.Array, pl.Series]:
    """The values, their kinds, and the objects without them."""
    scanned = _scan(objects, path[:1], 1)
    rest = pl.Series(scanned.rest)
    if len(path) == 1:
        return pl.Series(scanned.values[0]), scanned.kinds[:, 0], rest if take else objects
    values, kinds, inner = _pluck(_inner(scanned)[1], path[1:], take)
    if take:
        objects = merge_json_objects(rest, _under(path[0], inner)).zip_with(pl.Series(kinds != kernel.ABSENT), objects)
    return values, kinds, objects


def only_fields(objects: pl.Series, names: Sequence[str]) -> pl.Series:
    kept = pl.Series(_scan(objects, names, kernel.ALL_OTHERS).rest)
    paths = [name.split(".", 1) for name in names if "." in name]
    for parent in dict.fromkeys(parent for parent, _ in paths if parent not in names):
        inner = only_fields(_inner(_scan(objects, [parent], 0))[1], [rest for own, rest in paths if own == parent])
        kept = merge_json_objects(kept, _under(parent, inner)).zip_with(inner != "{}", kept)
    return kept
