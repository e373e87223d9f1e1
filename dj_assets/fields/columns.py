"""Turns JSON objects, such as the column `_fields`, into typed Polars columns.

    schema = merge_schemas(infer_schema(batch) for batch in batches)
    frames = [decode_fields(batch, schema) for batch in batches]  # Each has the types `polars_schema(schema)`.

The types do not depend on how the rows are cut into batches. Integers and floats together give floats. Values that no
single type can hold exactly give a String column, which has each string as it is and any other value as JSON.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa

MAX_MEMBERS = 1000
"""Objects with more names than this, all rows taken together, stay JSON. Their names are data, such as words."""
MAX_DEPTH = 32
"""Lists and objects that are nested deeper than this stay JSON."""
MAX_EXACT_FLOAT = 2**53
MAX_INTEGER_DIGITS = 600
"""Python may refuse to convert more digits than this to an integer."""


class Kind(Flag):
    """The kinds of JSON value that a field has held. Null is none of them."""

    BOOLEAN = auto()
    INTEGER = auto()
    NEGATIVE_INTEGER = auto()
    INTEGER_PAST_FLOAT64 = auto()
    INTEGER_PAST_INT64 = auto()
    FLOAT = auto()
    LIST = auto()
    OBJECT = auto()
    TEXT = auto()
    """A string, or a value that has to be given as JSON."""


INT64_KINDS = Kind.INTEGER | Kind.NEGATIVE_INTEGER | Kind.INTEGER_PAST_FLOAT64
UINT64_KINDS = Kind.INTEGER | Kind.INTEGER_PAST_FLOAT64 | Kind.INTEGER_PAST_INT64
FLOAT64_KINDS = Kind.INTEGER | Kind.NEGATIVE_INTEGER | Kind.FLOAT
SCALAR_TYPES = (
    (Kind(0), pa.null()),
    (Kind.BOOLEAN, pa.bool_()),
    (INT64_KINDS, pa.int64()),
    (UINT64_KINDS, pa.uint64()),
    (FLOAT64_KINDS, pa.float64()),
)
"""Each type with the kinds that it holds exactly. A field gets the first type that fits."""
KIND_OF_CLASS = {bool: Kind.BOOLEAN, float: Kind.FLOAT, str: Kind.TEXT, list: Kind.LIST, dict: Kind.OBJECT}


@dataclass(frozen=True)
class FieldType:
    """What one field has held. It says more than a Polars type does, so that two can be merged without loss."""

    kinds: Kind
    item: "FieldType | None" = None
    """The type of the items, if it has held only lists."""
    members: Mapping[str, "FieldType"] = field(default_factory=dict)
    """The types of the members, if it has held only objects."""


FieldSchema = dict[str, FieldType]
"""The type of each field, in the order in which the fields first appear."""


def infer_schema(objects: pl.Series) -> FieldSchema:
    """Return the types of the members of these JSON objects. A null counts as an empty object."""
    return _infer_members(_parse(objects.unique(maintain_order=True)), depth=0)


def merge_schemas(schemas: Iterable[Mapping[str, FieldType]]) -> FieldSchema:
    """Return the schema that `infer_schema` would give for the objects of all these schemas together."""
    merged: FieldSchema = {}
    for schema in schemas:
        for name, field_type in schema.items():
            merged[name] = _merge_types(merged[name], field_type) if name in merged else field_type
    return merged


def polars_schema(schema: Mapping[str, FieldType]) -> pl.Schema:
    """Return the names and types of the columns that `decode_fields` gives."""
    return decode_fields(pl.Series([], dtype=pl.String), schema).schema


def decode_fields(objects: pl.Series, schema: Mapping[str, FieldType]) -> pl.DataFrame:
    """Return a column for each field of `schema`, with null where an object lacks it. Other members are left out.

    The schema must have been inferred from these objects, perhaps among others.
    """
    if not schema:
        return pl.DataFrame(height=len(objects))
    rows = _parse(objects)
    columns = {}
    for name, field_type in schema.items():
        values = [row.get(name) for row in rows]
        columns[column_name(name)] = pl.Series(_to_array(values, field_type))
    return pl.DataFrame(columns)


def column_name(field_name: str) -> str:
    """Return the field's name, with an escape in place of each character that a column's name cannot hold."""
    return _escape_surrogates(field_name).replace("\0", "\\u0000")


def _parse(objects: pl.Series) -> list[dict[str, Any]]:
    text = f"[{','.join(objects.fill_null('{}').to_list())}]"
    try:
        return list(json.loads(text))
    except ValueError:
        return list(json.loads(text, parse_int=_integer_or_digits))


def _integer_or_digits(digits: str) -> int | str:
    return digits if len(digits) > MAX_INTEGER_DIGITS else int(digits)


def _infer_members(objects: Iterable[dict[str, Any]], depth: int) -> FieldSchema:
    values_by_name = defaultdict(list)
    for members in objects:
        for name, value in members.items():
            values_by_name[name].append(value)
    return {name: _infer_type(values, depth) for name, values in values_by_name.items()}


def _infer_type(values: Sequence[Any], depth: int) -> FieldType:
    classes = set(map(type, values))
    kinds = Kind(0)
    for value_class in classes & KIND_OF_CLASS.keys():
        kinds |= KIND_OF_CLASS[value_class]
    if int in classes:
        for kind in _integer_kinds([value for value in values if type(value) is int]):
            kinds |= kind
    if kinds not in (Kind.LIST, Kind.OBJECT):
        return FieldType(kinds)
    if depth == MAX_DEPTH:
        return FieldType(Kind.TEXT)
    filled = filter(None, values)
    if kinds == Kind.LIST:
        return FieldType(kinds, item=_infer_type(list(chain.from_iterable(filled)), depth + 1))
    return _object_type(_infer_members(filled, depth + 1))


def _integer_kinds(integers: Sequence[int]) -> Iterator[Kind]:
    least = min(integers)
    greatest = max(integers)
    yield Kind.INTEGER
    if least < 0:
        yield Kind.NEGATIVE_INTEGER
    if least < -MAX_EXACT_FLOAT or greatest > MAX_EXACT_FLOAT:
        yield Kind.INTEGER_PAST_FLOAT64
    if greatest >= 2**63:
        yield Kind.INTEGER_PAST_INT64
    if least < -(2**63) or greatest >= 2**64:
        yield Kind.TEXT


def _object_type(members: FieldSchema) -> FieldType:
    if len(members) > MAX_MEMBERS or any(column_name(name) != name for name in members):
        return FieldType(Kind.TEXT)
    return FieldType(Kind.OBJECT, members=members)


def _merge_types(first: FieldType, second: FieldType) -> FieldType:
    if not first.kinds or not second.kinds:
        return first if first.kinds else second
    if first.item and second.item:
        return FieldType(Kind.LIST, item=_merge_types(first.item, second.item))
    if first.kinds == second.kinds == Kind.OBJECT:
        return _object_type(merge_schemas([first.members, second.members]))
    return FieldType(first.kinds | second.kinds)


def _to_array(values: Sequence[Any], field_type: FieldType) -> pa.Array:
    if field_type.item:
        return _to_list_array(values, field_type.item)
    if field_type.members:
        return _to_struct_array(values, field_type.members)
    for kinds, arrow_type in SCALAR_TYPES:
        if field_type.kinds in kinds:
            return pa.array(values, arrow_type)
    # This includes objects that are all empty, since Parquet and pandas cannot take a struct without members.
    texts = [
        value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False) for value in values
    ]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([text and _escape_surrogates(text) for text in texts], pa.large_string())


def _to_list_array(lists: Sequence[list[Any] | None], item_type: FieldType) -> pa.Array:
    items: list[Any] = []
    offsets = [0]
    for values in lists:
        items += values or ()
        offsets.append(len(items))
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), _to_array(items, item_type), mask=_nulls(lists))


def _to_struct_array(objects: Sequence[dict[str, Any] | None], members: Mapping[str, FieldType]) -> pa.Array:
    filled = [value or {} for value in objects]
    children = [_to_array([value.get(name) for value in filled], member) for name, member in members.items()]
    return pa.StructArray.from_arrays(children, names=list(members), mask=_nulls(objects))


def _nulls(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _escape_surrogates(text: str) -> str:
    """JSON can hold half of a UTF-16 pair, and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()
