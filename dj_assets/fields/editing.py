"""Adds, replaces and removes members in a column of JSON objects. Every other value stays as it is written."""

import json
from collections.abc import Mapping

import polars as pl

from dj_assets.columnar import arrays
from dj_assets.fields.reading import read_member
from dj_assets.io.nested_fields import child_objects, extract_field, rows_that_may_have, scan_objects
from dj_assets.store.overlays import append_members


def to_json(values: pl.Series) -> pl.Series:
    """Return each value as JSON text. NaN and the infinities become `null`."""
    # Polars encodes only structs as JSON, so each value is wrapped in one, and unwrapped again as text.
    objects = values.to_frame("v").to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"v":').str.strip_suffix("}")


def member_json(objects: pl.Series, name: str) -> pl.Series:
    """Return a member of each object as JSON text, or null where it is missing."""
    values, is_string = read_member(objects, name)
    # The scanner takes null for missing, but removes such a member like any other.
    whole, without = (pl.Series(scan_objects(objects, [name], count).other_fields) for count in (0, 1))
    return to_json(values).zip_with(is_string, values).set(values.is_null() & (whole != without), "null")


def remove_field(objects: pl.Series, name: str) -> pl.Series:
    """Return the objects without a field. Dots in `name` lead into nested objects, besides being a name themselves."""
    objects = extract_field(objects, [name], remove=True).objects
    if "." in name:
        objects = extract_field(objects, name.split("."), remove=True).objects
    return objects


def set_fields(objects: pl.Series, values: Mapping[str, pl.Series]) -> pl.Series:
    """Return the objects with these members at their end, given as JSON text. Any old ones are removed."""
    return append_members(objects, fields_overlay(objects, values))


def fields_overlay(objects: pl.Series, values: Mapping[str, pl.Series]) -> pl.Series:
    """Return what `set_fields` changes, as the column `_fields` of an overlay, which `store/overlays.py` describes."""
    members = [json.dumps(name, ensure_ascii=False) + ":" + texts.fill_null("null") for name, texts in values.items()]
    overlay = pl.select(pl.concat_str(members, separator=",")).to_series().alias("_fields")
    positions = rows_that_may_have(arrays.to_array(objects), list(values))
    if not positions:
        return overlay
    others = pl.Series(scan_objects(objects.gather(positions), list(values), len(values)).other_fields)
    return overlay.scatter(positions, append_members(others, overlay.gather(positions)))


def update_field(objects: pl.Series, name: str, values: pl.Series) -> pl.Series:
    """Return the objects with a top-level member set to each JSON text. Where that is null, the object is as it was."""
    positions = values.is_not_null().arg_true()
    if positions.is_empty():
        return objects
    return objects.clone().scatter(positions, set_fields(objects.gather(positions), {name: values.gather(positions)}))


def replace_field(objects: pl.Series, name: str, values: pl.Series) -> pl.Series:
    """Like `update_field`, for a field that the objects have, at the place where `read_member` finds it."""
    if "." not in name:
        return update_field(objects, name, values)
    is_top_level = pl.Series(scan_objects(objects, [name], removed_count=0).kinds[:, 0] > 0)
    objects = update_field(objects, name, values.set(~is_top_level, None))
    return _replace_nested(objects, name.split("."), values.set(is_top_level, None))


def _replace_nested(objects: pl.Series, path: list[str], values: pl.Series) -> pl.Series:
    if len(path) > 1:
        children = child_objects(scan_objects(objects, path[:1], removed_count=0))
        values = _replace_nested(children, path[1:], values).set(values.is_null(), None)
    return update_field(objects, path[0], values)
