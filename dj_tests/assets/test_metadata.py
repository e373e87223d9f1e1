"""What materializations tell the UI."""

import json
from operator import itemgetter

import dagster as dg
import pytest

from dj_assets import build_definitions
from dj_assets.graph.metadata.escaping import escape_markdown
from dj_tests.project import click, docs

RULES = ["normalize_whitespace", {"length": {"min_chars": 5}}, {"words_num": {"min_num": 3}}]


def shown(project, stage):
    with dg.DagsterInstance.from_config(str(project.folder / ".dj-assets")) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["web", stage]))
    return {name: each.value for name, each in event.asset_materialization.metadata.items()}


def cells(table):
    return [record.data for record in table.records]


@pytest.fixture
def web(project):
    project.write("data/a.jsonl", [*docs("a", 5), *[{"text": "no"}] * 4, {"text": "two words"}, *docs("a", 1)])
    project.write("data/b.jsonl", docs("b", 1))
    project.recipe({"web": {"source": "data", "filter": RULES, "dedup": "exact"}}, partitions=1)
    project.run()
    return project


def test_a_partition_shows_its_files_flow_rate_and_rows(web):
    found = shown(web, "filter")
    assert (found["files"], found["rows_in"], found["rows"], found["rejected"]) == (
        "data/a.jsonl, data/b.jsonl",
        12,
        7,
        5,
    )
    assert found["rows_per_second"] > 0
    assert [row["text"] for row in cells(found["sample_rows"])] == [row["text"] for row in docs("a", 3)]
    columns = {column.name: column for column in found["dagster/column_schema"].columns}
    assert (columns["text"].type, columns["_file"].type) == ("string", "uint64")
    assert all(column.description for column in columns.values())


def test_a_filter_shows_each_rules_drops_with_examples(web):
    found = shown(web, "filter")
    assert [(row["rule"], row["rows_in"], row["dropped"], row["share"]) for row in cells(found["drops_by_rule"])] == [
        ("normalize_whitespace", 12, 0, "0.0%"),
        ("length", 12, 4, "33.3%"),
        ("words_num", 8, 1, "12.5%"),
    ]
    examples = [(row["_reason"], row["_signal"], row["text"]) for row in cells(found["rejected_examples"])]
    assert examples == [*[("length", "chars 2", "no")] * 3, ("words_num", "words 2", "two words")]
    [copy] = cells(shown(web, "dedup")["rejected_examples"])
    assert copy["_duplicate_of"] == web.show()[0]["_key"]


def test_the_last_event_has_the_totals_of_all_partitions_and_examples_with_their_lines(project):
    project.write("data/a.jsonl", "\n" + "".join(json.dumps(row) + "\n" for row in [*docs("a", 3), {"text": "no"}]))
    project.write("data/b.jsonl", [*docs("b", 300), {"text": "two words"}, *docs("a", 1)])
    source = {"path": "data", "pack_under": 0, "piece_size": 8000}
    project.recipe({"web": {"source": source, "filter": RULES, "dedup": "exact"}}, partitions=16)
    project.run()
    found = shown(project, "filter")
    assert (found["total_rows_in"], found["total_rows"], found["total_rejected"]) == (306, 304, 2)
    drops = [(row["rule"], row["rows_in"], row["dropped"]) for row in cells(found["total_drops_by_rule"])]
    assert drops == [("normalize_whitespace", 306, 0), ("length", 306, 1), ("words_num", 305, 1)]
    assert [row["place"] for row in cells(found["total_rejected_examples"])] == ["data/a.jsonl:5", "data/b.jsonl:301"]
    assert [row["place"] for row in cells(shown(project, "dedup")["total_rejected_examples"])] == ["data/b.jsonl:302"]
    stages = map(
        itemgetter("stage", "rows_in", "rows", "rejected"), cells(shown(project, "publish")["total_rows_by_stage"])
    )
    assert list(stages) == [
        ("ingest", 306, 306, 0),
        ("filter", 306, 304, 2),
        ("dedup", 304, 303, 1),
        ("shards", 303, 303, 0),
    ]

    project.delete("data/a.jsonl")
    project.run()
    assert (shown(project, "filter")["total_rows"], shown(project, "dedup")["total_rejected"]) == (301, 0)


def test_each_asset_says_why_it_was_computed(web):
    def reasons(*stages):
        web.run()
        return [shown(web, stage)["why"] for stage in stages]

    assert reasons("ingest", "publish") == ["nothing was published before"] * 2
    web.write("data/b.jsonl", docs("b", 2))
    web.write("data/c.jsonl", docs("c", 1))
    assert reasons("ingest", "shards", "publish") == ["new: data/c.jsonl; changed: data/b.jsonl"] * 3
    web.delete("data/c.jsonl")
    assert reasons("filter", "dedup_merge") == ["deleted: data/c.jsonl"] * 2
    web.recipe({"web": {"source": "data", "filter": RULES[:2], "dedup": "exact"}}, partitions=1)
    assert reasons("filter", "dedup_merge", "shards", "publish") == ["filter.words_num was removed"] * 4


def test_a_table_shows_its_arrays(project):
    project.write("data/day_0", click(1, [3], ["ff"]))
    project.recipe({"web": {"source": {"path": "data", "format": "criteo"}, "vocabulary": {}}}, partitions=1)
    project.run()
    found = shown(project, "vocabulary")
    types = {column.name: column.type for column in found["dagster/column_schema"].columns}
    assert (types["dense"], types["sparse"]) == ("float32[13]", "int32[26]")
    assert cells(found["sample_rows"])[0]["dense"].startswith("1.386 0 0")


def test_every_asset_has_a_group_and_a_description(web):
    specs = {spec.key.path[1]: spec for spec in build_definitions(web.path).resolve_all_asset_specs()}
    assert all(spec.group_name == "web" and spec.description for spec in specs.values())
    assert (specs["source"].kinds, specs["shards"].kinds) == ({"file"}, {"webdataset"})
    assert "1. length\n1. words_num\n" in specs["filter"].description


def test_markdown_in_a_name_is_escaped():
    assert escape_markdown("![a](b)\n<i>*c* _d_e_") == r"\!\[a\](b) \<i\>\*c\* \_d_e\_"


def test_media_and_odd_text_are_shown_as_short_text(project):
    project.write("data/cat.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    project.write("data/a.jsonl", [{"text": "a\0b" + "c" * 500, "image": "cat.png"}])
    project.recipe({"web": {"source": {"path": "data/a.jsonl", "media": "image"}}}, partitions=1)
    project.run()
    [row] = cells(shown(project, "ingest")["sample_rows"])
    assert row["text"] == "a\\x00b" + "c" * 157 + "…"
    assert row["_media"].endswith(" bytes")
