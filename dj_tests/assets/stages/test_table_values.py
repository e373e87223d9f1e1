"""Numbers and categories, as spreadsheets, databases and pandas write them."""

import decimal
import json
import math

import pandas as pd
import pyarrow as pa
import pytest

from dj_assets.stages.ingest import table_values
from dj_resources.errors import UserError
from dj_tests.assets.stages.test_formats import as_csv, as_parquet

TABLE = {"path": "data", "label": "y", "numeric": "price", "categorical": "shop"}


def build(project, vocabulary=None, **source):
    project.dataset(TABLE | source, vocabulary=vocabulary or {"log_numeric": False})
    project.build()
    return project.show("--stage", "ingest")


def prices(project, values, delimiter=",", **source):
    project.write(
        "data/a.csv", as_csv([{"y": 1, "price": value, "shop": "a"} for value in values], delimiter=delimiter)
    )
    return [row["dense"][0] for row in build(project, **source)]


def shops(project, **source):
    return [row["sparse"][0] for row in build(project, **source)]


def test_a_number_that_can_be_read_in_only_one_way_is_read(project):
    expected = {
        "12,5": 12.5,
        "0,250": 0.25,
        "-1234,567": -1234.567,
        "1.234,56": 1234.56,
        "1\u202f234,5": 1234.5,
        "1,234.5": 1234.5,
        "1,234,567": 1234567,
        "1.234.567": 1234567,
        "1'234.50": 1234.5,
        "12,34,567": 1234567,
        "\u22123": -3,
        "1,5E+03": 1500,
        "True": 1,
        "(1,234.5)": -1234.5,
        "3,5-": -3.5,
        "１２．５": 12.5,
        " 2.5 ": 2.5,
    }
    assert prices(project, expected) == list(expected.values())
    assert project.warnings() == []


def test_a_comma_that_could_be_either_names_the_column_the_value_and_the_setting(project):
    assert prices(project, ["1,234", "5"]) == [5]
    [warning] = project.warnings()
    assert '"price" has "1,234", whose comma may mark thousands or a fraction (set source.decimal' in warning
    assert prices(project, ["1,234", "1.234"], decimal=".") == [1234, 1.234]
    assert prices(project, ["1,234", "1.234"], decimal=",") == [1.234, 1234]
    assert project.warnings() == []
    with pytest.raises(
        UserError, match=r'a.csv:2: "price" has "1.5", which is not a number when source.decimal is ","'
    ):
        prices(project, ["1.5"], decimal=",")


def test_a_point_that_could_mark_thousands_is_warned_of_only_in_a_file_that_looks_european(project):
    assert (prices(project, ["950", "1.200"]), project.warnings()) == ([950, 1.2], [])
    for values, delimiter in ((["950", "1.200"], ";"), (["0,5", "1.200", "3.400"], "\t")):
        prices(project, values, delimiter)
        [warning] = project.warnings()
        assert warning.startswith('web: "price" has "1.200" at data/a.csv:3, which is read as a fraction')
        assert "source.decimal" in warning
    with pytest.raises(UserError, match=r'a.csv:3: "price" has "1.200", whose point may separate thousands'):
        prices(project, ["0,5", "1.200"], ";")


def test_decimal_signs_are_counted_for_each_file_of_a_piece(project):
    for number in range(1, 10):
        project.write(f"data/a{number}.csv", "y;price;shop\n1;2,5;a\n")
    project.write("data/a5.csv", "y;price;shop\n1;2,5;a\n1;3,5;a\n1;4,5;a\n0;1.200;b\n")
    with pytest.raises(UserError, match=r'a5.csv:5: "price" has "1.200", whose point may separate thousands'):
        build(project)
    project.write("data/a5.csv", "y,price,shop\n0,1.200,b\n")
    assert [row["dense"][0] for row in build(project)] == [2.5] * 4 + [1.2] + [2.5] * 4


def test_two_spellings_of_a_boolean_category_are_warned_of(project):
    frame = pd.DataFrame({"y": [1, 0], "price": [1, 2], "shop": [True, False]})
    project.write("data/a.csv", frame.to_csv(index=False))
    assert (shops(project), project.warnings()) == (["True", "False"], [])
    project.write("data/b.parquet", frame.to_parquet())
    assert shops(project) == ["True", "False", "true", "false"]
    [warning] = project.warnings()
    assert warning.startswith('web: "shop" has "True" at data/a.csv:2, and also true or false in lower case.')


def test_the_decimal_setting_leaves_real_numbers_alone(project):
    project.write("data/a.jsonl", [{"y": 1, "price": 1.234, "shop": "a"}, {"y": 1, "price": "1.234", "shop": "a"}])
    project.write(
        "data/b.parquet", as_parquet(pa.table({"y": [1], "price": [decimal.Decimal("1.234")], "shop": ["a"]}))
    )
    assert [row["dense"][0] for row in build(project, decimal=",")] == [1.234, 1234, 1.234]


def test_the_usual_markers_are_missing_numbers_and_ordinary_categories(project):
    markers = ["NA", "NULL", "\\N", "NaN", "n/a", "#N/A", "None", ""]
    project.write("data/a.csv", as_csv([{"y": 1, "price": marker, "shop": marker} for marker in markers]))
    rows = build(project)
    assert [(row["dense"][0], row["sparse"][0]) for row in rows] == [(None, marker) for marker in markers]
    assert project.warnings() == []


def test_the_recipe_can_name_more_markers(project):
    project.write("data/a.csv", "y,price,shop\n1,?,?\n1,-999.0,-999.0\n1,3,NA\n")
    project.write("data/b.parquet", as_parquet(pa.table({"y": [1], "price": [-999.0], "shop": [-999]})))
    rows = build(project, missing=["?", "-999"])
    assert [(row["dense"][0], row["sparse"][0]) for row in rows] == [(None, ""), (None, ""), (3, "NA"), (None, "")]


def test_a_missing_label_is_warned_of(project):
    project.write("data/a.csv", "y,price,shop\n1,1,a\nNULL,1,a\n,1,a\n")
    assert [row["label"] for row in build(project)] == [1, None, None]
    assert project.warnings() == [
        'web: in 2 rows, as at data/a.csv:3, the label "y" is missing. It is published as NaN.'
    ]


def test_an_infinite_number_is_warned_of_until_it_is_called_missing(project):
    prices(project, ["1", "inf", "1e300"])
    assert 'in 2 rows, as at data/a.csv:3, "price" is infinite or too large' in project.warnings()[0]
    assert (prices(project, ["1", "inf", "1e300"], missing=["inf", "1e300"]), project.warnings()) == (
        [1, None, None],
        [],
    )


def test_seven_is_one_category_however_pandas_wrote_it(project):
    frame = pd.DataFrame({"y": 1, "price": 1, "shop": [7, None, 7.5]})
    project.write("data/a.csv", frame.to_csv(index=False))
    project.write("data/b.jsonl", frame.to_json(orient="records", lines=True))
    project.write("data/c.parquet", frame.to_parquet())
    project.write("data/d.jsonl", [{"y": 1, "price": 1, "shop": shop} for shop in (7, "7.0", "007")])
    assert shops(project) == ["7", "", "7.5"] * 3 + ["7", "7.0", "007"]


@pytest.mark.parametrize("keeps", ["keep_ids", "from"])
def test_a_vocabulary_that_has_a_number_as_a_float_still_gives_it_its_id(project, monkeypatch, keeps):
    project.write("data/a.csv", "y,price,shop\n1,1,8.0\n1,1,7.0\n1,1,7.0\n")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(table_values, "WHOLE_NUMBER_WITH_FRACTION", "^(never)$")
        build(project, {"keep_ids": True})
    assert (project.version() / "vocabulary/feature_0_vocab").read_text() == "7.0\n8.0\n"
    project.write("data/a.csv", "y,price,shop\n1,1,8.0\n1,1,8\n1,1,7\n")
    build(project, {"keep_ids": True} if keeps == "keep_ids" else {"from": str(project.version())})
    assert [row["sparse"] for row in project.show()] == [[1], [1], [0]]


def test_clamping_negative_numbers_is_warned_of_unless_the_recipe_chooses(project):
    project.write("data/a.csv", "y,price,shop\n1,-20,a\n1,-1,a\n1,3,a\n")
    build(project, {"min_count": 1})
    [warning] = project.warnings()
    assert warning.startswith('web: negative numbers become 0 (2 in "price")')
    assert "vocabulary.log_numeric" in warning
    build(project, {"log_numeric": True})
    assert project.warnings() == []
    assert [row["dense"][0] for row in project.show()] == pytest.approx([0, 0, math.log(4)])


def test_a_list_under_categorical_is_refused_with_the_cure(project):
    rows = [{"y": 1, "price": 1, "shop": ["a", "b"]}]
    project.write("data/a", as_parquet(pa.Table.from_pylist(rows)))
    with pytest.raises(UserError, match=r'"shop" holds list<.*Name it under source.categorical_lists'):
        build(project)
    project.write("data/a", json.dumps(rows))
    with pytest.raises(UserError, match=r'"shop" is a list or an object, not a single value.*categorical_lists'):
        build(project)
