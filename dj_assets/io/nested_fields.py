"""Reads and selects fields by dotted paths, such as `meta.url`, in columns of JSON objects.

Each level of a path is one more pass of the JSON scanner, `json_kernel`, which is imported as `kernel`. It copies
values as they are written, because parsing and encoding them again could round numbers.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io import json_kernel as kernel
from dj_assets.io.json_scan import ScanResult, apply_kinds, scan_fields
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import IS_NESTED_SUFFIX, IS_NUMBER_SUFFIX, ParsedRecords
from dj_assets.rows.serialize import merge_json_objects


class Extracted(NamedTuple):
    values: pl.Series
    kinds: arrays.NumpyArray
    """The kind of each value, such as `kernel.STRING`."""
    objects: pl.Series
    """The objects that were searched. If the values were to be removed, these objects lack them."""


def fill_nested_columns(parsed: ParsedRecords, options: ReadOptions) -> None:
    """Fill each column whose name is a dotted path, by following that path in the records' `other_fields`.

    If a record has a top-level field whose name has the dots in it, that field wins.
    """
    for name in options.named:
        if "." not in name or parsed.other_fields is None:
            continue
        if name not in parsed.columns or not parsed.columns[name].null_count:
            continue
        if pa.types.is_nested(parsed.columns[name].type):
            continue
        top_level = pl.Series(parsed.columns[name])
        nested = extract_field(pl.Series(parsed.other_fields), name.split("."), remove=options.moves_to_text(name))
        is_number = parsed.columns.get(name + IS_NUMBER_SUFFIX)
        top_level_kinds = np.where(False if is_number is None else pl.Series(is_number), kernel.SCALAR, kernel.STRING)
        if name + IS_NESTED_SUFFIX in parsed.columns:
            top_level_kinds = np.where(
                pl.Series(parsed.columns[name + IS_NESTED_SUFFIX]), kernel.NESTED, top_level_kinds
            )
        kinds = np.where(top_level.is_null().to_numpy(), nested.kinds, top_level_kinds)
        uses_nested = top_level.is_null() & pl.Series(kinds != kernel.ABSENT)
        parsed.columns[name] = arrays.to_array(nested.values.zip_with(uses_nested, top_level.cast(pl.String)))
        parsed.other_fields = arrays.to_array(nested.objects)
        apply_kinds(parsed, name, kinds, options)


def rows_that_may_have(objects: pa.Array, names: Sequence[str]) -> list[int]:
    """Return the positions of the objects that may have one of these fields.

    This searches the JSON as text, so it also returns an object that has such a name at another depth or as a value.
    """
    if not names:
        return []
    keys = set()
    for name in names:
        last_part = name.rpartition(".")[2]
        keys.add(json.dumps(last_part, ensure_ascii=False))
        keys.add(json.dumps(last_part, ensure_ascii=True))
    return pl.Series(objects).str.contains_any(list(keys)).arg_true().to_list()


def select_fields(objects: pl.Series, names: Sequence[str]) -> pl.Series:
    """Return the objects with only these fields, each of which may be a dotted path."""
    selected = pl.Series(scan_objects(objects, names, kernel.KEEP_ONLY_NAMED).other_fields)
    paths_by_parent: dict[str, list[str]] = {}
    for name in names:
        parent, dot, path = name.partition(".")
        if dot and parent not in names:
            paths_by_parent.setdefault(parent, []).append(path)
    for parent, paths in paths_by_parent.items():
        children = select_fields(child_objects(scan_objects(objects, [parent], removed_count=0)), paths)
        merged = merge_json_objects(selected, nest_under(parent, children))
        selected = merged.zip_with(children != "{}", selected)
    return selected


def extract_field(objects: pl.Series, path: Sequence[str], remove: bool) -> Extracted:
    """Return the value at a path in each object."""
    scanned = scan_objects(objects, path[:1], removed_count=1)
    siblings = pl.Series(scanned.other_fields)
    if len(path) == 1:
        return Extracted(pl.Series(scanned.values[0]), scanned.kinds[:, 0], siblings if remove else objects)
    child = extract_field(child_objects(scanned), path[1:], remove)
    if remove:
        rebuilt = merge_json_objects(siblings, nest_under(path[0], child.objects))
        objects = rebuilt.zip_with(pl.Series(child.kinds != kernel.ABSENT), objects)
    return Extracted(child.values, child.kinds, objects)


def scan_objects(objects: pl.Series, names: Sequence[str], removed_count: int) -> ScanResult:
    json_lines, _ = arrays.utf8_bytes(objects + "\n")
    scanned = scan_fields(json_lines, names, removed_count)
    assert len(scanned.other_fields) == len(objects)
    return scanned


def child_objects(scanned: ScanResult) -> pl.Series:
    """Return the first named field of each record if it is an object, and `{}` if it is not."""
    values = pl.Series(scanned.values[0])
    is_object = pl.Series(scanned.kinds[:, 0] == kernel.NESTED) & values.str.starts_with("{")
    return values.zip_with(is_object, pl.Series(["{}"]))


def nest_under(name: str, objects: pl.Series) -> pl.Series:
    """Return `{name: object}` for each object."""
    return "{" + json.dumps(name, ensure_ascii=False) + ":" + objects + "}"
