"""A dataset's `steps`: their order, their names, what an edit makes stale, and what `check` refuses."""

import json

import pytest

from dj_tests.project import docs

SHORT = {"filter": [{"length": {"max_chars": 40}}]}
CHARS = {"annotate": {"chars": "length"}}


def stages(project):
    return [name.removeprefix("web/") for name in project.build()]


def test_steps_run_in_the_order_written(project):
    project.write("data/a.jsonl", [{"text": "a  b"}, {"text": "a b"}])
    project.dataset(steps=[{"dedup": "exact"}, {"filter": "normalize_whitespace"}])
    project.build()
    assert project.texts() == ["a b", "a b"]
    project.dataset(steps=[{"filter": "normalize_whitespace"}, {"dedup": "exact"}])
    project.build()
    assert project.texts() == ["a b"]


def test_the_short_keys_are_the_same_assets_and_results(project, model):
    project.write("data/a.jsonl", docs("a", 5))
    keys = {"qa": {"model": "m"}, "filter": ["length"], "dedup": "near"}
    project.recipe({"web": {"source": "data", **keys}}, models={"m": model.settings})
    before = stages(project)
    steps = [{key: value} for key, value in keys.items()]
    project.recipe({"web": {"source": "data", "steps": steps}}, models={"m": model.settings})
    assert project.computed() == {"web/publish": 1}  # Its card quotes the recipe.
    assert stages(project) == before


def test_a_step_is_called_by_its_name_or_else_by_its_kind(project):
    project.write("data/a.jsonl", docs("a", 9))
    project.dataset(steps=[SHORT, {"dedup": "exact", "name": "copies"}, {"filter": "length"}, {"dedup": "near"}])
    assert stages(project)[:9] == [
        *("ingest", "filter", "copies_summary", "copies_merge", "copies"),
        *("filter_2", "dedup_summary", "dedup_merge", "dedup"),
    ]
    assert len(project.show("--stage", "filter_2")) == sum(len(row["text"]) <= 40 for row in docs("a", 9))


def test_inserting_or_editing_a_step_leaves_the_earlier_ones_fresh(project):
    project.write("data/a.jsonl", docs("a", 20))
    project.dataset(steps=[CHARS, {"dedup": "exact"}])
    project.build()
    project.dataset(steps=[CHARS, SHORT, {"dedup": "exact"}])
    assert {"web/ingest", "web/annotate"}.isdisjoint(project.computed())

    project.dataset(steps=[CHARS, {"filter": [{"length": {"max_chars": 30}}]}, {"dedup": "exact"}])
    status = json.loads(project.cli("status", "--json").out)["datasets"]["web"]["stages"]
    assert [name for name, step in status.items() if not step["stale"]] == ["ingest", "annotate"]
    assert "filter.length.max_chars changed from 40 to 30" in project.cli("status").out


def test_naming_a_step_computes_none_again(project):
    project.write("data/a.jsonl", docs("a", 20))
    project.dataset(steps=[SHORT, {"dedup": "near"}])
    project.build()
    project.dataset(steps=[SHORT | {"name": "short"}, {"dedup": "near", "name": "fuzzy"}])
    assert project.computed() == {"web/publish": 1}


MISTAKES = {
    "- filter: length\n    dedup: exact": (6, "cannot stand beside steps"),
    "- filter: length\n        dedup: exact": (6, "in one step with filter"),
    "- selct: {sample: 1}": (5, 'Did you mean "select"?'),
    "- dedup": (5, "write a kind of step with its settings"),
    "- dedup:": (5, "this is empty"),
    "- name: alone": (5, "does nothing"),
    "- vocabulary: {bpe_size: 300}": (5, "Move it out of the list"),
    "filter: length": (4, "the steps are a list"),
    "- filter: length\n    select: {sample: 1}": (6, "List it under steps"),
    "- {filter: length, name: shards}": (5, 'another asset of this dataset is called "shards"'),
    "- dedup: exact\n      - {filter: length, name: dedup_merge}": (6, 'is called "dedup_merge"'),
    "- filter: length\n      - filter: grounded": (6, "checks QA pairs"),
    "- select: {by: q.words, top: 1}\n      - annotate: {q: gopher_quality}": (5, "is made by a later step"),
    "- map: {drop: url}\n      - dedup: {exact: {field: url}}": (6, 'has dropped or renamed "url"'),
    "- map: {rename: {a: b}}\n      - filter: [field: {name: a.x}]": (6, 'has dropped or renamed "a.x"'),
    "- filter: length\n      - qa: {model: none}": (6, 'no model is called "none"'),
    "- filter: length\n      - dedup: {exact: {against: none}}": (6, 'no dataset is called "none"'),
}


@pytest.mark.parametrize("steps", MISTAKES)
def test_check_names_the_line_of_a_mistake(project, steps):
    project.write("recipe.yaml", f"datasets:\n  web:\n    source: data\n    steps:\n      {steps}\n")
    line, words = MISTAKES[steps]
    said = project.cli("check")
    assert said.code == 2
    assert f"recipe.yaml:{line}: " in said.err
    assert words in said.err


def test_check_knows_the_fields_that_a_source_keeps_until_a_function_runs(project):
    source = {"path": "data", "keep_fields": ["score"]}
    select = {"select": {"by": "scor", "top": 1}}
    project.recipe({"raw": {"source": source}, "web": {"from": "raw", "steps": [select]}})
    assert 'no field is called "scor". Did you mean "score"?' in project.cli("check").err
    project.write("same.py", "def same(row): return row")
    project.dataset(source, steps=[{"map": "same:same"}, select])
    assert project.cli("check").code == 0


@pytest.mark.parametrize(
    "step",
    [
        {"select": {"by": "meta.scor", "top": 1}},
        {"select": {"sample": 1, "per": "meta.scor"}},
        {"filter": [{"field": {"name": "meta.scor", "min_value": 1}}]},
        {"filter": [{"length": {"field": "meta.scor"}}]},
        {"annotate": {"n": {"length": {"field": "meta.scor"}}}},
        {"map": {"template": {"t": "{meta.scor}"}}},
        {"map": {"rename": {"meta.scor": "s"}}},
    ],
    ids=str,
)
def test_a_field_that_no_row_has_stops_the_run_and_lists_the_fields(project, step):
    project.write("data/a.jsonl", [{"text": "a", "meta": {"score": 1}}, {"text": "b", "url": "u"}])
    project.dataset(steps=[step])
    with pytest.raises(Exception, match=r"recipe.yaml:\d+: datasets.web.steps\[0\]") as raised:
        project.build()
    listing = 'The rows have "meta", "meta.score", "text", "url". Did you mean "meta.score"?'
    assert f'no row has the field "meta.scor". {listing}' in str(raised.value)


def test_a_field_that_only_the_last_file_has_is_found(project):
    project.write("data/a.jsonl", docs("a", 3))
    project.write("data/z.jsonl", [{"text": "z", "score": 1}])
    project.dataset({"path": "data", "pack_under": 0}, steps=[{"select": {"by": "score", "top": 2}}])
    assert project.warnings() == ['web: 3 of 4 rows have no number in "score", so they are not selected.']
    assert project.texts() == ["z"]


def test_dagster_materializes_the_steps_by_their_names(project):
    project.write("data/a.jsonl", docs("a", 7))
    project.write("upper.py", "def upper(row): return row | {'text': row['text'].upper()}")
    steps = [CHARS, {"select": {"by": "chars", "top": 1}, "name": "longest"}, {"map": "upper:upper"}]
    project.recipe({"web": {"source": "data", "steps": steps}}, partitions=1)
    said = project.shell(
        "dagster", "asset", "materialize", "-m", "dj_assets.definitions", "--select", "*", "--partition", "0"
    )
    assert said.code == 0, said.err
    assert "Materialized value web longest_merge" in said.err
    assert project.texts() == [docs("a", 7)[6]["text"].upper()]
