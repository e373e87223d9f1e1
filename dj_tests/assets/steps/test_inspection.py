"""What `explain`, the report and Dagster's UI say about `annotate`, `map` and `select`."""

import json
import math

import pytest

from dj_tests.assets.report.reading import report

STEPS = [
    {"annotate": {"chars": "length", "quality": "gopher_quality"}},
    {"select": {"by": "chars", "top": 2}},
    {"map": {"chunk": {"max_chars": 5}}},
    {"map": {"template": {"label": "<b>{text}"}}},
    {"filter": [{"length": {"min_chars": 4}}]},
]


@pytest.fixture
def web(project):
    texts = {"a": "alpha be gamma", "b": "delta", "c": "x"}
    project.write("data/a.jsonl", [{"id": key, "text": text} for key, text in texts.items()])
    project.dataset({"path": "data", "id": "id"}, steps=STEPS)
    project.build()
    return project


def explain(project, query):
    said = project.cli("explain", query, "--json")
    assert said.code == 0, said.err
    return [json.loads(line) for line in said.out.splitlines()]


def outcomes(trace):
    return [(stage["stage"], stage["outcome"]) for stage in trace["stages"]]


def test_explain_follows_a_parent_to_its_children(web):
    [trace] = explain(web, "data/a.jsonl:1")
    assert outcomes(trace) == [("ingest", "kept"), ("annotate", "kept"), ("select", "kept"), ("map", "replaced")]
    assert trace["stages"][1]["values"]["chars"] == 14
    assert {child["key"]: outcomes(child)[-1] for child in trace["children"]} == {
        "a-m0": ("shards", "kept"),
        "a-m1": ("filter", "set aside"),
        "a-m2": ("shards", "kept"),
    }
    assert "\n  a-m1\n    web/map " in web.cli("explain", "a").out


def test_explain_follows_a_child_from_its_parents_line(web):
    [trace] = explain(web, "a-m2")
    stages = {stage["stage"]: stage for stage in trace["stages"]}
    assert (trace["line"], stages["map"]["parent"], stages["map"]["text"]) == (1, "a", "gamma")
    assert stages["map_2"]["set"] == {"label": "<b>gamma"}


def test_explain_gives_a_rows_place_in_the_selection(web):
    last = explain(web, "c")[0]["stages"][-1]
    assert (last["outcome"], last["place"], last["of"], last["quota"]) == ("set aside", 3, 3, 2)


def test_explain_finds_a_grandchild_through_a_map_that_kept_a_key(project):
    project.write("data/a.jsonl", [{"id": "a", "text": "one two"}])
    project.write("kin.py", "def same(row): return row\ndef twins(row): return [row, row]")
    steps = [{"map": "kin:twins"}, {"map": "kin:same"}, {"map": {"chunk": {"max_chars": 3}}}]
    project.recipe({"raw": {"source": {"path": "data", "id": "id"}, "steps": steps}, "web": {"from": "raw"}})
    project.build()
    for trace in explain(project, "a-m1-m0"):
        assert [stage.get("parent") for stage in trace["stages"][1:4]] == ["a", None, "a-m1"]
    assert [trace["dataset"] for trace in explain(project, "a")] == ["raw", "web"]


def test_the_report_has_a_histogram_of_each_kept_score(web):
    page = report(web)
    annotate = page.at("at-web-annotate")
    assert "1 to 14, median 5" in annotate.chart("chars").text
    assert [title.raw for title in annotate.chart("quality.words").all("title")] == ["1: 2 rows", "3: 1 row"]
    bars = page.at("at-web-select").chart("chars").bars
    assert bars == {"1": {"set aside": 1}, "5": {"selected": 1}, "14": {"selected": 1}}


def test_show_prints_the_scores_beside_the_text(web, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    header, first, *_ = web.cli("show", "web", "--stage", "select").out.splitlines()
    assert header.split()[-3:] == ["text", "chars", "quality"]
    assert "14  words 3, word_length 4," in first


def test_explain_finds_a_line_in_whichever_member_of_a_pool_kept_it(project):
    project.write("data/a.jsonl", [{"id": "a", "text": "x", "n": 1}, {"id": "b", "text": "y", "n": 2}])
    datasets = {"raw": {"source": {"path": "data", "id": "id"}}, "web": {"from": ["top", "bottom"]}}
    datasets |= {end: {"from": "raw", "steps": [{"select": {"by": "n", end: 1}}]} for end in ("top", "bottom")}
    project.recipe(datasets)
    project.build()
    assert [trace["key"] for trace in explain(project, "data/a.jsonl:1") if trace["dataset"] == "web"] == ["bottom-a"]


def test_show_keeps_its_width_for_the_text_after_an_unreadable_line_and_cuts_paths_at_their_start(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    project.write(f"data/{'deep/' * 20}last.jsonl", 'broken\n{"text": "x", "url": "https://example.org"}\n')
    project.dataset(filter=[{"length": {"min_chars": 2}}])
    project.build()
    header, unreadable, short, _ = project.cli("show", "web", "--rejected").out.splitlines()
    assert header.split()[-2:] == ["text", "_raw"]
    assert unreadable.split()[0].startswith("…")
    assert short.split()[1].endswith("/last.jsonl")


def test_explain_shows_what_a_tables_row_became(project):
    project.write("data/a.csv", "bought,price,age,city\n1,3,,Oslo\n0,1,2,Rome\n0,1,2,Rome\n")
    source = {"path": "data", "label": "bought", "numeric": ["price", "age"], "categorical": "city"}
    project.dataset(source, vocabulary={})
    project.build()
    [trace] = explain(project, "data/a.csv:2")
    ingest, vocabulary, _ = trace["stages"]
    assert (ingest["label"], ingest["dense"], ingest["sparse"]) == (1, [3, None], ["Oslo"])
    assert (vocabulary["dense"], vocabulary["sparse"]) == (pytest.approx([math.log(4), 0]), [1])
    assert "label" not in vocabulary
    assert "dense: 3 -" in project.cli("explain", "data/a.csv:2").out
