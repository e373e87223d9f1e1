"""JSON objects as typed columns."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dj_assets.fields.columns import decode_fields, infer_schema, merge_schemas, polars_schema


def as_series(rows):
    return pl.Series([json.dumps(row) for row in rows], dtype=pl.String)


def decode(objects):
    return decode_fields(objects, infer_schema(objects))


@pytest.mark.parametrize(
    ("values", "dtype", "decoded"),
    [
        ([1, None, -2], pl.Int64, None),
        ([1, 2.5, float("inf")], pl.Float64, None),
        ([True, None], pl.Boolean, None),
        ([1, 2**64 - 1], pl.UInt64, None),
        ([None, None], pl.Null, None),
        (["2024-01-01", "7"], pl.String, None),
        ([[], None], pl.List(pl.Null), None),
        ([[1], [], None, [2.5, None]], pl.List(pl.Float64), None),
        ([-1, 2**63], pl.String, ["-1", "9223372036854775808"]),
        ([10**30], pl.String, ["1" + "0" * 30]),
        ([2**53 + 1, 0.5], pl.String, ["9007199254740993", "0.5"]),
        ([True, 1], pl.String, ["true", "1"]),
        (["é", ["é"], {"a": 1}, None], pl.String, ["é", '["é"]', '{"a": 1}', None]),
        ([{}, None], pl.String, ["{}", None]),
        (["\ud800", None, ""], pl.String, ["\\ud800", None, ""]),
        ([{"a\0": 1}], pl.String, ['{"a\\u0000": 1}']),
        (
            [{"a": 1}, {"b": [{"c": "x"}], "a": "y"}, None, {}],
            pl.Struct({"a": pl.String, "b": pl.List(pl.Struct({"c": pl.String}))}),
            [{"a": "1", "b": None}, {"a": "y", "b": [{"c": "x"}]}, None, {"a": None, "b": None}],
        ),
    ],
)
def test_a_field_gets_the_type_that_holds_all_its_values(values, dtype, decoded):
    column = decode(as_series({"field": value} for value in values))["field"]
    assert column.dtype == dtype
    assert column.to_list() == (decoded or values)


def test_any_name_becomes_a_column():
    row = {"": 1, "*": 2, "^a.*$": 3, "a.b": 4, "nested": {"": 5, "*": 6}}
    assert decode(as_series([row])).to_dicts() == [row]
    assert decode(as_series([{"a\0": 1, "\ud800": 2}])).columns == ["a\\u0000", "\\ud800"]


def test_rows_without_fields_are_still_rows():
    assert decode(pl.Series(["{}", None])).shape == (2, 0)


def test_an_integer_of_any_length_keeps_its_digits():
    assert decode(pl.Series(['{"a": ' + "9" * 5000 + ', "b": 1}'])).row(0) == ("9" * 5000, 1)


def test_objects_whose_names_are_data_stay_json():
    rows = [{"counts": {f"word{number}": number}} for number in range(1001)]
    schema = merge_schemas(infer_schema(as_series([row])) for row in rows)
    assert decode_fields(as_series(rows[:1]), schema).item() == '{"word0": 0}'


NAMES = st.sampled_from(["a", "b", ""])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=2)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=4)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=4))
def test_batches_do_not_change_the_result(rows):
    batches = [as_series([row]) for row in rows]
    schema = merge_schemas(map(infer_schema, batches))
    frames = [decode_fields(batch, schema) for batch in batches]
    whole = decode(as_series(rows))
    assert {str(frame.schema) for frame in [whole, *frames]} == {str(polars_schema(schema))}
    assert [row for frame in frames for row in frame.to_dicts()] == whole.to_dicts()
