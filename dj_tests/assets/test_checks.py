"""A dataset's asset checks, and what they stop."""

import dagster as dg
import pytest

from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_tests.project import click, docs
from dj_tests.watcher import Watcher

SHORT = [{"length": {"min_chars": 5}}]


def instance_of(project):
    return open_instance(dagster_home(load_recipe(project.path)))


def checked(project, name):
    """Whether it passed, its severity, and its figures."""
    with instance_of(project) as instance:
        key = dg.AssetCheckKey(dg.AssetKey(["web", "publish"]), name)
        found = instance.get_latest_asset_check_evaluation_record(key).evaluation
    return found.passed, found.severity.value, {name: figure.value for name, figure in found.metadata.items()}


@pytest.fixture
def web(project):
    """Of ten rows, two are too short and one is a copy."""
    project.write("data/a.jsonl", [*docs("a", 7), {"text": "no"}, {"text": "nor"}, *docs("a", 1)])
    return project


def test_a_check_that_fails_warns_and_the_dataset_is_published(web):
    web.dataset(filter=SHORT, dedup="exact", checks={"max_rejected_share": 0.25})
    warning = "web: the check rejected_share failed: 30.0% of the rows were set aside, and max_rejected_share is 0.25."
    assert warning in web.cli("run").err
    figures = {"rejected_share": 0.3, "rejected_by_filter": 2, "rejected_by_dedup": 1}
    assert checked(web, "rejected_share") == (False, "WARN", figures)
    assert len(web.samples()) == 7
    assert warning in web.cli("run").err


def test_a_blocking_check_keeps_the_last_version_and_its_blends(web):
    def recipe(bound):
        checks = {"max_rejected_share": bound, "blocking": "rejected_share"}
        datasets = {"web": {"source": "data", "filter": SHORT, "checks": checks}}
        web.recipe(datasets, blends={"mix": {"train": {"dataset": "web"}}}, partitions=1)

    recipe(0.2)
    web.run()
    before = web.published()
    web.write("data/b.jsonl", [{"text": "no"}, *docs("b", 1)])
    said = web.cli("run")
    assert said.code == 2
    assert "web is not published. Its check rejected_share failed: 25.0% of the rows were set aside" in said.err
    assert checked(web, "rejected_share")[:2] == (False, "ERROR")
    assert web.published() == before
    recipe(0.25)
    assert web.run()["datasets"]["web"]["stages"]["filter"]["computed"] == 0
    assert len(web.samples()) == 9


def test_qa_yield_counts_what_could_be_used(project, model):
    usable, model.answer = model.answer, lambda passage: "I cannot." if "Document 0" in passage else usable(passage)
    project.write("data/a.jsonl", docs("a", 4))
    dataset = {"source": "data", "qa": {"model": "m"}, "checks": {"min_qa_yield": 0.8}}
    project.recipe({"web": dataset}, models={"m": model.settings}, partitions=1)
    project.run()
    assert checked(project, "qa_yield") == (False, "WARN", {"qa_yield": 0.75, "pairs": 3, "unusable": 1})
    assert checked(project, "rejected_share")[2] == {"rejected_share": 0}


@pytest.mark.parametrize("vocabulary", [{}, {"modulus": 5000}])
def test_unknown_rate_counts_values_that_training_never_saw(project, vocabulary):
    full = ["a"] * 26
    project.write("data/day_0", click(sparse=full) * 3)
    project.write("data/day_1", click(sparse=["b", "c", *full[2:]]))
    splits = {"val": {"files": "day_1"}, "train": "rest"}
    project.dataset({"path": "data", "format": "criteo"}, splits=splits, vocabulary=vocabulary)
    project.run()
    assert checked(project, "unknown_rate") == (True, "WARN", {"unknown_rate": 0.019231, "values": 104, "unknown": 2})


def test_an_empty_split_can_block(web):
    web.dataset(splits={"val": {"files": "absent"}, "train": "rest"}, checks={"blocking": ["empty_splits"]})
    assert 'Its check empty_splits failed: "val" has no rows.' in web.cli("run").err
    assert checked(web, "empty_splits") == (False, "ERROR", {"samples_in_val": 0, "samples_in_train": 10})
    assert not (web.out / "web.yaml").exists()


def test_a_blocking_empty_split_says_that_its_pattern_lacks_the_files_ending(project):
    project.write("data/day_2.jsonl", [{"text": "a"}])
    project.dataset(splits={"val": {"files": "day_2"}, "train": "rest"}, checks={"blocking": ["empty_splits"]})
    assert 'matches no file. To match data/day_2.jsonl, write "day_2.*".' in project.cli("run", "--no-dagster").err


def test_only_a_person_may_shrink_a_dataset_by_much(web):
    web.write("data/b.jsonl", docs("b", 2))
    web.recipe({"web": {"source": "data"}}, partitions=1)
    web.build()
    web.delete("data/a.jsonl")
    with instance_of(web) as instance:
        watcher = Watcher(web, instance)
        assert [run.ok for run in watcher.runs()] == [False]
        assert checked(web, "shrink") == (False, "ERROR", {"shrink": 0.833333, "rows_before": 12, "rows": 2})
        assert len(web.samples()) == 12
        web.run()
        assert (checked(web, "shrink")[0], len(web.samples())) == (True, 2)
        assert (watcher.runs(), watcher.said) == ([], "Everything is up to date.")


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        (
            {"blocking": "qa_yield"},
            "recipe.yaml:4: datasets.web.checks: qa_yield checks a dataset that has qa or generate.",
        ),
        ({"blocking": ["rejected"]}, 'Did you mean "rejected_share"?'),
        ({"max_shrink": 50}, "datasets.web.checks.max_shrink"),
    ],
)
def test_a_check_that_cannot_work_is_refused(project, checks, message):
    project.dataset(checks=checks)
    assert message in project.cli("check").err


def test_the_ui_does_not_start_with_such_a_check(project, monkeypatch):
    monkeypatch.setattr("os.execve", lambda *arguments: pytest.fail("it started"))
    project.dataset(checks={"blocking": "qa_yield"})
    said = project.cli("ui", "--port", 0)
    assert said.code == 2
    assert said.err.endswith("qa_yield checks a dataset that has qa or generate. Remove it.\n")
