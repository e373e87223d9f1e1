"""The step `annotate`, which keeps scores as fields."""

import json

import pyarrow.parquet as pq
import pytest

from dj_assets.filters import RULES, BatchFilter
from dj_assets.filters.media import MediaRule
from dj_resources.errors import UserError
from dj_tests.project import docs
from dj_tests.promises.test_versions import NEED_A_MODEL, PROSE, SETTINGS

SCORERS = """
from pathlib import Path
import numpy as np
import polars as pl
from dj_assets.filters import Filter

def logged(text):
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write("x")
    return len(text)

def label(text: str, long_from: int = 2) -> str:
    return "long" if len(text) >= long_from else "short"

def several(row: dict):
    return {"n": np.int64(row["n"]), "half": float("nan"), "letters": set(row["text"])}

def lengths(texts: pl.Series):
    return texts.str.len_chars().to_numpy()

def doubled(frame: pl.DataFrame):
    return frame["n"] * 2

def too_few(texts: pl.Series):
    return [1]

def inverse(text):
    return 1 / (len(text) - 2)

def by_length(frame: pl.DataFrame):
    return frame.sort(pl.col("text").str.len_chars(), descending=True).select("_key", "text", "n")

Row = dict

def aliased(row: "Row | None"):
    return row["n"]

def halved(score: float):
    return score / 2

def huge(text):
    return 1.7e308 if text == "a" else -1.7e308

class Commas(Filter):
    def signal(self, text):
        return text.str.count_matches(",")
    def keep(self, commas):
        return commas < 1
"""
ROWS = [{"text": "a", "n": 1, "title": "Héllo"}, {"text": "b,", "n": 2}]


@pytest.fixture
def scorers(project):
    project.write("scorers.py", SCORERS)
    project.write("data/a.jsonl", ROWS)


def annotated(project, **fields):
    project.dataset(steps=[{"annotate": fields}])
    project.build()
    return [[row[name] for name in fields] for row in project.show()]


def calls(project):
    return len((project.folder / "calls").read_text())


def test_one_signal_is_a_plain_field_and_several_are_an_object(project, scorers):
    [[chars, quality], _] = annotated(project, chars="length", quality="gopher_quality")
    assert chars == 1
    assert (quality["words"], quality["word_length"]) == (1, 1)


def test_it_drops_nothing_and_says_that_a_threshold_has_no_effect(project, scorers):
    assert annotated(project, chars={"length": {"min_chars": 100}}) == [[1], [2]]
    [warning] = project.warnings()
    assert 'min_chars has no effect on "chars"' in warning


@pytest.mark.parametrize(
    ("scorer", "values"),
    [
        ("scorers:label", ["short", "long"]),
        ({"scorers:label": {"long_from": 1}}, ["long", "long"]),
        ({"scorers:label": {"field": "title"}}, ["long", None]),
        ({"length": {"field": "title"}}, [5, None]),
        ("scorers:several", [{"n": 1, "half": None, "letters": ["a"]}, {"n": 2, "half": None, "letters": [",", "b"]}]),
        ("scorers:lengths", [1, 2]),
        ({"scorers:lengths": {"field": "title", "batch_size": 1}}, [5, None]),
        ("scorers:doubled", [2, 4]),
        ("scorers:by_length", [{"text": "a", "n": 1}, {"text": "b,", "n": 2}]),
        ("scorers:aliased", [1, 2]),
        ("scorers:Commas", [0, 1]),
    ],
    ids=str,
)
def test_each_kind_of_scorer(project, scorers, scorer, values):
    assert annotated(project, value=scorer) == [[value] for value in values]


def test_fields_reach_the_samples_the_exports_and_later_steps(project, scorers):
    steps = [{"annotate": {"chars": "length"}}, {"filter": [{"field": {"name": "chars", "min_value": 2}}]}]
    project.dataset(steps=steps, export={"formats": ["jsonl", "parquet"], "file": "kept.jsonl"})
    project.build()
    assert [sample["json"] for sample in project.samples().values()] == [{"n": 2, "chars": 2}]
    assert json.loads((project.folder / "kept.jsonl").read_text()) == ROWS[1] | {"chars": 2}
    [lines] = project.version().rglob("*.jsonl")
    assert json.loads(lines.read_text())["chars"] == 2
    [table] = project.version().rglob("*.parquet")
    assert json.loads(pq.read_table(table)["_fields"][0].as_py()) == {"n": 2, "chars": 2}


def test_a_field_of_the_same_name_is_replaced_and_the_others_stay_as_written(project):
    lines = ['{"chars":"old","text":"abc","big":1.10e400}', '{"text":"d","in":{"chars":0}}', '{"text":""}']
    project.write("data/a.jsonl", "\n".join(lines))
    project.dataset(steps=[{"annotate": {"chars": "length"}}], export={"file": "kept.jsonl"})
    project.build()
    assert (project.folder / "kept.jsonl").read_text().splitlines() == [
        '{"big":1.10e400,"chars":3,"text":"abc"}',
        '{"in":{"chars":0},"chars":1,"text":"d"}',
        '{"chars":0,"text":""}',
    ]


def test_no_row_is_scored_again_for_a_later_change_or_for_another_field(project, scorers):
    def build(fields, *later):
        project.dataset(steps=[{"annotate": fields}, *later])
        project.build()
        assert project.cli("gc", "--delete").code == 0

    score = {"score": "scorers:logged"}
    build(score, {"select": {"by": "score", "top": 1}})
    build(score, {"select": {"by": "score", "top": 2}})
    build(score, {"filter": [{"field": {"name": "score", "min_value": 2}}]})
    build({"chars": "length", "renamed": "scorers:logged"})
    assert calls(project) == len(ROWS)
    project.write("scorers.py", SCORERS + "# Edited.\n")
    assert "the code of scorers:logged changed" in project.cli("status").out


def test_a_function_of_the_text_is_not_called_again_for_a_change_to_other_fields(project, scorers):
    for earlier in ({"chars": "length"}, {"words": "words_num"}):
        project.dataset(steps=[{"annotate": earlier}, {"annotate": {"score": "scorers:logged"}}])
        project.build()
    assert calls(project) == len(ROWS)


def test_check_knows_the_signals_of_every_built_in_filter(project, model):
    project.write("data/a.jsonl", [{"text": "A page.", "url": "https://example.org"}])
    project.write("list.txt", "example.org\n" + PROSE)
    scorers = {
        name: {name: SETTINGS.get(name)}
        for name in RULES.keys() - NEED_A_MODEL
        if issubclass(RULES[name], BatchFilter) and not issubclass(RULES[name], MediaRule)
    }
    scorers["field"] = {"field": {"name": "url"}}
    steps = [{"qa": {"model": "m"}}, {"annotate": scorers}]
    project.recipe({"web": {"source": "data", "steps": steps}}, models={"m": model.settings})
    project.build()
    row = project.show()[0]
    for name in scorers:
        assert (tuple(row[name]) if isinstance(row[name], dict) else ()) == RULES[name].several_signals

    project.dataset(steps=[{"annotate": {"q": "gopher_quality"}}, {"select": {"by": "q.wordz", "top": 1}}])
    assert 'no field is called "q.wordz". Did you mean "q.words"?' in project.cli("check").err


def test_a_score_cannot_hide_behind_a_conversations_own_field(project):
    project.write("data/a.jsonl", [{"text": "plain"}, {"instruction": "Say", "output": "yes"}])
    with pytest.raises(UserError, match=r"annotate.response: data/a.jsonl:2 is a conversation"):
        annotated(project, response="length")


def test_the_report_draws_the_largest_floats(project, scorers):
    annotated(project, score="scorers:huge")
    assert project.cli("report").code == 0


def test_no_second_copy_of_the_text_is_stored(project):
    project.write("data/a.jsonl", [{"text": f"{n} " * 5000, "html": "<p>" * 3000} for n in range(50)])
    project.dataset(shards=False)
    project.build()
    size = sum(path.stat().st_size for path in project.out.rglob("*.arrow"))
    steps = [{"annotate": {"chars": "length"}}, {"select": {"by": "chars", "top": "30%"}}]
    project.dataset(steps=[*steps, {"annotate": {"words": "words_num"}}], shards=False)
    project.build()
    assert sum(path.stat().st_size for path in project.out.rglob("*.arrow")) < 1.02 * size


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
def test_scores_stay_with_their_rows_between_steps_that_drop_some(project, memory):
    rows = [{"text": f"{n:04} " + "x " * (n * 37 % 101), "n": n} for n in range(4000)]
    project.write("data/a.jsonl", rows)
    steps = [
        {"filter": [{"field": {"name": "n", "not_matches": "^1|7$"}}]},
        {"annotate": {"chars": "length"}},
        {"filter": [{"field": {"name": "chars", "min_value": 50}}]},
        {"annotate": {"again": "text_length"}},
        {"select": {"by": "n", "top": 700}},
    ]
    project.dataset(compute={"memory": memory}, steps=steps)
    project.build()
    passing = [row for row in rows if str(row["n"])[0] != "1" and row["n"] % 10 != 7 and len(row["text"]) >= 50]
    found = [*project.show("--rejected", "--stage", "select"), *project.show()]
    assert [(row["n"], row["chars"], row["again"]) for row in found] == [
        (row["n"], len(row["text"]), len(row["text"])) for row in passing
    ]


def test_the_parts_of_a_pair_are_scored(project, model):
    project.write("data/a.jsonl", docs("a", 2))
    steps = [{"qa": {"model": "m"}}, {"annotate": {"chars": {"length": {"field": "response"}}, "ground": "grounded"}}]
    project.recipe({"web": {"source": "data", "steps": steps}}, models={"m": model.settings})
    project.build()
    pairs = [sample["json"] for sample in project.samples().values()]
    assert pairs
    assert all(pair["chars"] == len(pair["response"]) and "ground" in pair for pair in pairs)


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("scorers:inverse", r"annotate.x: on data/a.jsonl:2 it raised ZeroDivisionError at \S+scorers.py:28: "),
        ("scorers:too_few", "on the 2 rows from data/a.jsonl:1 on it returned 1 value"),
    ],
)
def test_a_failure_names_the_row(project, scorers, scorer, message):
    with pytest.raises(UserError, match=message):
        annotated(project, x=scorer)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"x": "fix_unicode"}, "is a cleaner"),
        ({"text": "length"}, "a part of the row itself"),
        ({"a.b": "length"}, "a dot would lead"),
        ({"_key": "length"}, "kept for the columns"),
        ({"x": "scorers:halved"}, "is annotated as float"),
        ({"x": "grounded"}, "Put it after qa"),
        ("length", "the name of each new field"),
    ],
)
def test_check_refuses(project, scorers, fields, words):
    project.dataset(steps=[{"annotate": fields}])
    assert words in project.cli("check").err
