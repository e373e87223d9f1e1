"""Steps that read a table's columns by their names in the source."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dj_resources.errors import UserError
from dj_tests import loaders
from dj_tests.assets.stages.test_formats import as_csv, as_parquet
from dj_tests.project import click

SOURCE = {
    "path": "data",
    "label": "stars",
    "numeric": ["age", "price"],
    "categorical": ["city", "text"],
    "categorical_lists": "genres",
}
COLUMNS = ("stars", "age", "price", "city", "text", "genres", "channel")
ROWS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in [
        (0.1, 17, 5.5, "Oslo", "a", ["Drama"], "web"),
        (4, 30, None, "007", "bb", [], "test"),
        (None, 65, -1, None, "ccc", ["Horror", "Drama"], None),
        (5, 30, 1e6, "Oslo", "dddd", ["Été"], "web"),
    ]
]


@pytest.fixture
def table(project):
    project.write("data/a.jsonl", ROWS)
    return project


def kept_lines(project, source=SOURCE, vocabulary=True, **stages):
    project.dataset(source, vocabulary=vocabulary, **stages)
    project.build()
    return [row["_line"] for row in project.show()]


@pytest.mark.parametrize(
    ("condition", "lines"),
    [
        ({"name": "stars"}, [1, 2, 4]),
        ({"name": "stars", "max_value": 0.1}, [1]),
        ({"name": "stars", "one_of": [4, "5.0"]}, [2, 4]),
        ({"name": "age", "min_value": 18, "max_value": 64}, [2, 4]),
        ({"name": "age", "matches": "^30$"}, [2, 4]),
        ({"name": "price", "min_value": 0, "keep_missing": True}, [1, 2, 4]),
        ({"name": "city"}, [1, 2, 4]),
        ({"name": "city", "one_of": "007"}, [2]),
        ({"name": "text", "not_matches": "b|c"}, [1, 4]),
        ({"name": "genres", "one_of": ["Horror", "Été"]}, [3, 4]),
        ({"name": "genres", "none_of": "Drama"}, [2, 4]),
        ({"name": "genres", "not_matches": "^Dr"}, [2, 4]),
        ({"name": "genres", "matches": "."}, [1, 3, 4]),
    ],
)
def test_field_reads_each_kind_of_column(table, condition, lines):
    assert kept_lines(table, filter=[{"field": condition}]) == lines
    assert kept_lines(table, steps=[{"filter": [{"field": condition}]}]) == lines


def test_dropped_rows_are_accounted_for_and_count_in_nothing(table):
    rules = [{"field": {"name": "age", "min_value": 18}}, {"field": {"name": "genres", "none_of": "Horror"}}]
    table.dataset(SOURCE, filter=rules, vocabulary={"standardize": "age"})
    table.run()
    rejects = [(row["_file"], row["_line"], row["_reason"], row["_value"]) for row in table.show("--rejected")]
    assert rejects == [("data/a.jsonl", 1, "field", "17"), ("data/a.jsonl", 3, "field", '["Horror","Drama"]')]
    vocabulary = table.version() / "vocabulary"
    assert (vocabulary / "feature_2_vocab").read_text() == "Été\n"
    assert json.loads((vocabulary / "vocabulary.json").read_text())["standardized"][0]["mean"] == 30

    explained = table.cli("explain", "data/a.jsonl:1").out
    assert 'set aside by field: value is "17"' in explained
    assert 'field on age: value "17" (fails)' in explained
    page = table.folder / "report.html"
    assert table.cli("report", "--output", page).code == 0
    assert "stars: 0.1, age: 17, price: 5.5, city: Oslo" in page.read_text()
    assert table.cli("gc", "--delete").code == 0
    assert table.computed() == {}


def test_criteo_columns(project):
    rows = [click(1, [3, -1], ["0a0b0c0d"]), click(0, [""], ["", "ff"]), click(1, [8], ["68FD1E64"])]
    project.write("data/day_0", "".join(rows))
    source = {"path": "data", "format": "criteo"}
    for condition, lines in [
        ({"name": "label", "one_of": 1}, [1, 3]),
        ({"name": "I1", "min_value": 4}, [3]),
        ({"name": "C1"}, [1, 3]),
        ({"name": "C1", "one_of": ["0a0b0c0d", "68fd1e64"]}, [1, 3]),
        ({"name": "C2", "matches": "^000000ff$"}, [2]),
    ]:
        assert kept_lines(project, source, filter=[{"field": condition}]) == lines


def test_a_kept_field_can_be_filtered_and_is_not_published(project):
    rows = [row | {"image": "no such.jpg", "secret": 1} for row in ROWS]
    project.write("data/a.jsonl", rows)
    project.write("data/b.parquet", as_parquet(pa.Table.from_pylist(rows)))
    project.write("data/c.csv", as_csv([row | {"channel": row["channel"] or "test"} for row in rows]))
    without_fields = pa.Table.from_pylist(rows).select(COLUMNS[:-1])
    project.write("data/d.parquet", as_parquet(without_fields))
    project.write("data/channel=web/e.parquet", as_parquet(without_fields[:1]))
    source = SOURCE | {"keep_fields": ["channel", "image"]}
    rules = [{"field": {"name": "channel", "one_of": "web"}}]
    assert sorted(kept_lines(project, source, filter=rules, export="parquet")) == [1, 1, 1, 2, 4, 4, 5]

    assert {row["channel"] for row in project.show()} == {"web"}
    assert not any("json" in block for block in project.samples().values())
    assert not any("_fields" in pq.read_schema(path).names for path in project.version().rglob("*.parquet"))
    assert [warning for warning in project.warnings() if "keep_fields" in warning] == [
        'web: source.keep_fields names "image", which no step reads. A table does not publish it.'
    ]
    assert sum(len(sample.sequence[0]) for sample in loaders.in_order(project.out / "web.yaml")) == 7


@pytest.mark.parametrize("shards", [{"max_samples": 9}, {"shuffle_seed": 1}, {"group_by": "stars"}])
def test_kept_fields_change_no_published_byte(table, shards):
    def published(source):
        table.dataset(source, vocabulary=True, shards=shards, export=["jsonl", "parquet", "tsv"])
        table.build()
        exports = [path for end in ("jsonl", "parquet", "tsv") for path in table.version().rglob(f"*.{end}")]
        return sorted(path.read_bytes() for path in [*exports, *table.out.rglob("*.tar")])

    assert published(SOURCE) == published(SOURCE | {"keep_fields": "channel"})


def test_a_pool_takes_tables_with_and_without_kept_fields(table):
    steps = [
        {"filter": [{"field": {"name": "channel", "none_of": "test", "keep_missing": True}}]},
        {"dedup": {"exact": {"field": "age"}}},
        {"select": {"by": "age", "top": 9}},
    ]
    pool = {"from": ["a", "b"], "steps": steps, "vocabulary": True, "shards": {"group_by": "channel"}}
    members = {"a": SOURCE | {"keep_fields": "channel"}, "b": SOURCE}
    table.recipe({name: {"source": source, "shards": False} for name, source in members.items()} | {"web": pool})
    assert not any("keep_fields" in warning for warning in table.warnings())
    assert sum(len(block["labels.npy"]) for block in table.samples().values()) == 3
    assert table.cli("show", "web").code == 0
    assert table.cli("report", "--output", table.folder / "report.html").code == 0


def test_a_run_warns_if_a_step_reads_a_number_that_was_rounded(project):
    project.write("data/a.csv", f"y,n\n30000000,16777217\n20240101,{2**53 + 1}\n16777217,0.123456789\n")

    def warnings(**stages):
        project.dataset({"path": "data", "label": "y", "numeric": "n"}, **stages)
        return [warning.partition(" has more digits")[0] for warning in project.warnings() if "digits" in warning]

    assert warnings() == []
    of_label = ['web: in 2 rows, as at data/a.csv:3, "y"']
    assert warnings(filter=[{"field": {"name": "y", "none_of": 20240101}}]) == of_label
    assert warnings(shards={"group_by": "y"}) == of_label
    assert warnings(dedup={"exact": {"field": "n"}}) == ['web: in 1 row, as at data/a.csv:3, "n"']


@pytest.mark.parametrize("is_table", [False, True])
def test_field_tests_the_items_of_a_list_without_their_escapes(project, is_table):
    lists = [["Drama", "Sci-Fi"], ['12" vinyl'], ["a\\b", "é\n"], []]
    project.write("data/a.jsonl", [{"text": f"t{len(each)}", "tags": each, "by": "[deleted]"} for each in lists])
    source = {"path": "data", "categorical": "by", "categorical_lists": "tags"} if is_table else "data"
    for condition, lines in [
        ({"not_matches": "^Sci"}, [2, 3, 4]),
        ({"not_matches": '"'}, [1, 3, 4]),
        ({"matches": "^Sci"}, [1]),
        ({"matches": '^\\["Drama"'}, [] if is_table else [1]),
        ({"none_of": ['12" vinyl', "a\\b"]}, [1, 4]),
        ({"one_of": "é\n"}, [3]),
        ({"name": "by", "matches": r"^\[deleted\]$"}, [1, 2, 3, 4]),
    ]:
        stages = {"filter": [{"field": {"name": "tags"} | condition}], "shards": False}
        project.dataset(source, **stages)
        project.build()
        assert [row["_line"] for row in project.show()] == lines, condition


def test_a_filter_for_text_can_measure_a_column(table):
    assert kept_lines(table, filter=[{"length": {"field": "text", "min_chars": 3}}]) == [3, 4]


def test_other_names_for_the_same_values_are_read_afresh(project):
    project.write("data/a.csv", "1,9\n9,1\n")
    for names, lines in [(["a", "b"], [1]), (["b", "a"], [2])]:
        source = {"path": "data", "header": names, "numeric": names}
        assert kept_lines(project, source, filter=[{"field": {"name": "a", "max_value": 5}}]) == lines


def test_dedup_by_a_column(table):
    dedup = {"exact": {"field": "city", "keep": {"highest": "price"}}}
    assert kept_lines(table, steps=[{"dedup": dedup}]) == [2, 3, 4]
    assert 'city: "Oslo"' in table.cli("explain", "data/a.jsonl:1").out
    assert table.cli("report", "--output", table.folder / "report.html").code == 0
    assert kept_lines(table, dedup={"exact": {"field": "age", "per": "city"}}) == [1, 2, 3, 4]

    table.write("held_out.csv", "town,city\n1,Oslo\n")
    held_out = {"source": {"path": "held_out.csv", "categorical": ["town", "city"]}, "shards": False}
    web = {"source": SOURCE, "dedup": {"exact": {"field": "city", "against": "held_out"}}, "vocabulary": True}
    table.recipe({"web": web, "held_out": held_out})
    table.build()
    assert [row["_line"] for row in table.show()] == [2, 3]


def test_select_by_a_column(table):
    assert kept_lines(table, steps=[{"select": {"by": "price", "top": 2}}]) == [1, 4]
    assert kept_lines(table, steps=[{"select": {"by": "stars", "top": 1, "per": "city"}}]) == [2, 4]
    assert "with stars 0.1, it is number 2 of 2" in table.cli("explain", "data/a.jsonl:1").out
    assert table.cli("report", "--output", table.folder / "report.html").code == 0
    assert len(kept_lines(table, steps=[{"select": {"sample": "50%"}}])) == 2
    table.dataset(SOURCE, vocabulary=True, steps=[{"select": {"by": "prize", "top": 2}}])
    assert 'Did you mean "price"' in table.cli("check").err


def test_a_pool_of_tables_is_filtered(table):
    member = {"source": SOURCE, "shards": False}
    pool = {"from": ["a", "b"], "filter": [{"field": {"name": "age", "min_value": 60}}], "vocabulary": True}
    table.recipe({"a": member, "b": member, "web": pool})
    table.build()
    [*blocks] = table.samples().values()
    np.testing.assert_allclose([block["dense.npy"][0, 0] for block in blocks], [np.log(66)] * 2, rtol=1e-6)


def test_a_column_that_is_missing_in_every_row_stops_the_run(project):
    project.write("data/a.jsonl", [ROWS[1]])
    with pytest.raises(UserError, match=r'no row has the field "price". The rows have "age", "city", "genres"'):
        kept_lines(project, steps=[{"filter": [{"field": {"name": "price", "min_value": 0}}]}])


@pytest.mark.parametrize("under_steps", [False, True])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"field": {"name": "prize"}}, 'no column is called "prize". Did you mean "price"?'),
        ({"field": {"name": "channel", "none_of": "test", "keep_missing": True}}, "add it to source.keep_fields"),
        ({"field": {"name": "dense"}}, 'no column is called "dense"'),
        ({"length": {"field": "town"}}, 'no column is called "town"'),
        ("gopher_quality", "gopher_quality works on text, and a table has none"),
        ({"normalize_whitespace": {"field": "city"}}, "normalize_whitespace rewrites text"),
    ],
)
def test_check_names_the_line_of_a_rule_that_cannot_run(table, rule, message, under_steps):
    stages = {"filter": [{"field": {"name": "age"}}, rule]}
    table.dataset(SOURCE, vocabulary=True, **({"steps": [stages]} if under_steps else stages))
    [error] = [line for line in table.cli("check").err.splitlines() if "recipe.yaml:" in line]
    assert message in error
    line_number = int(error.split("recipe.yaml:")[1].split(":")[0])
    assert line_number > table.path.read_text().split("name: age")[0].count("\n") + 1
