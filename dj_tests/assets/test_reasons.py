"""`status` and the UI's `why` name what changed."""

import json

import pytest

from dj_assets.engine.reasons import why_computed
from dj_assets.pipeline import build_pipelines
from dj_assets.store.notes import read_note, write_note
from dj_tests.project import docs

LENGTH, WORDS = {"length": {"min_chars": 10}}, {"flagged_words": {"file": "words.txt"}}
WEB = {"source": "data", "filter": [LENGTH, WORDS, "reason_rules:keep"], "dedup": "exact"}
RULE = "def keep(text, secret: str = '') -> bool:\n    return True\n"


def recipe(project, weight=2, **changes):
    members = [{"dataset": "web", "weight": weight}, {"dataset": "part"}]
    datasets = {"web": WEB | changes, "part": {"from": "web"}}
    project.recipe(datasets, blends={"mix": {"train": {"blend": members}}}, partitions=1)


@pytest.fixture
def web(project):
    project.write("data/a.jsonl", docs("a", 5))
    project.write("words.txt", "zebra")
    project.write("reason_rules.py", RULE)
    recipe(project)
    project.build()
    return project


def first_reason(project):
    report = json.loads(project.cli("status", "--json").out)
    stages = (stage for entry in (report["datasets"] | report["blends"]).values() for stage in entry["stages"].values())
    return next(stage["reason"] for stage in stages if stage["stale"])


def why(project, name):
    plan = project.plan()
    publish = build_pipelines(plan.recipe_file)[name].publish
    plan.is_fresh(publish)
    return why_computed(plan, publish)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"filter": [{"length": {"min_chars": 20}}, *WEB["filter"][1:]]},
            "filter.length.min_chars changed from 10 to 20",
        ),
        ({"filter": [*WEB["filter"], LENGTH]}, "filter.length#2 was added"),
        ({"filter": [WORDS, LENGTH, "reason_rules:keep"]}, "the order of filter changed"),
        ({"dedup": "near"}, "dedup.exact was removed; dedup.near was added"),
        ({"shards": {"max_samples": 2}}, "shards.max_samples changed from unset to 2"),
        ({"shards": {"index": False}}, "shards.index changed from true to false"),
        ({"source": {"path": "data", "keep_fields": ["url"]}}, 'source.keep_fields changed from unset to ["url"]'),
    ],
)
def test_a_setting_is_named_with_its_values_all_the_way_down(web, changes, reason):
    recipe(web, **changes)
    assert (first_reason(web), why(web, "web")) == (reason, reason)
    assert why(web, "mix").startswith(f"web: {reason.partition(';')[0]}")


def test_a_weight_a_list_and_a_rules_code_are_named(web):
    recipe(web, weight=3)
    assert why(web, "mix") == "splits.train.blend[0].weight changed from 2 to 3"
    web.write("words.txt", "goes")
    assert first_reason(web) == "the list words.txt changed"
    web.build()
    web.write("reason_rules.py", RULE.replace("True", "len(text) > 0"))
    assert first_reason(web) == "the code of reason_rules:keep changed"


def test_a_stage_that_has_left_is_named(web):
    recipe(web, dedup=None)
    assert "web/dedup has left the recipe" in why(web, "web")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_value_from_the_environment_is_not_shown(web, monkeypatch, encoding):
    recipe(web, filter=[{"reason_rules:keep": {"secret": "${REASON_KEY}"}}])
    web.write("recipe.yaml", web.path.read_text().encode(encoding))
    monkeypatch.setenv("REASON_KEY", "first-secret")
    web.build()
    monkeypatch.setenv("REASON_KEY", "second-secret")
    assert first_reason(web) == "filter.reason_rules:keep.secret changed"
    assert "first-secret" not in (web.out / ".work/published/web.json").read_text()


def test_nor_is_the_name_of_a_list_that_comes_from_it(web, monkeypatch):
    monkeypatch.setenv("REASON_LIST", "words")
    recipe(web, filter=[{"flagged_words": {"file": "${REASON_LIST}.txt"}}])
    web.build()
    web.write("words.txt", "goes")
    assert first_reason(web) == "list 1 of flagged_words changed"


def test_the_note_of_an_earlier_release_still_tells_which_stage_changed(web):
    output, path = web.plan().store.output, ".work/published/web.json"
    write_note(output, path, {key: read_note(output, path)[key] for key in ("stages", "files", "records")})
    recipe(web, shards={"max_samples": 2})
    assert first_reason(web) == "the settings or code of web/shards changed"
