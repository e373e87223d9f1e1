"""A run that fails for one dataset still reports on the others."""

import json

import pytest
from dagster import DagsterExecutionInterruptedError

from dj_assets.stages.export_file.step import ExportFileStep
from dj_resources.errors import UserError

WARNING = "Warning: good: "
ERROR = 'data/b.jsonl: no field "text"'


@pytest.fixture
def mixed(project):
    project.write("data/a.jsonl", '{"text":"one"}\n{"text":"two"\n{"text":"three"}\n')
    project.write("data/b.jsonl", [{"body": "x"}])
    project.recipe({"bad": {"source": "data/b.jsonl"}, "good": {"source": "data/a.jsonl"}})
    return project


def test_the_others_are_summarized_whether_they_were_computed_or_fresh(mixed):
    said = mixed.cli("run")
    assert said.code == 2
    assert said.err.index(WARNING) < said.err.index(ERROR)
    lines = [line.split() for line in said.out.splitlines()]
    assert ["good", "ingest", "3", "2", "1", "1", "0"] in lines
    assert [str(mixed.out / "good.yaml"), str(mixed.version("good")), "train", "2"] in lines
    assert "Not finished: bad." in said.out

    said = mixed.cli("run", "--json")
    assert said.code == 2 and WARNING in said.err and ERROR in said.err
    summary = json.loads(said.out)
    assert (list(summary["datasets"]), summary["unfinished"]) == (["good"], ["bad"])
    assert summary["datasets"]["good"]["stages"]["ingest"] == {"computed": 0, "reused": 1, "rows": 2, "rejected": 1}


def test_a_trial_goes_on_with_the_others(mixed):
    said = mixed.cli("run", "--limit", 5)
    assert said.code == 2 and WARNING in said.err and ERROR in said.err
    assert said.err.endswith("This was a trial, with --limit 5.\n")
    assert mixed.texts("--trial", 5, name="good") == ["one", "three"]


@pytest.mark.parametrize(("error", "code"), [(UserError("no room"), 2), (DagsterExecutionInterruptedError(), 130)])
def test_a_dataset_that_was_published_before_its_last_step_stopped(mixed, monkeypatch, error, code):
    def stop(*arguments):
        raise error

    monkeypatch.setattr(ExportFileStep, "compute_unit", stop)
    mixed.recipe({"good": {"source": "data/a.jsonl", "export": {"file": "rows.jsonl"}}})
    said = mixed.cli("run", "--json")
    assert said.code == code and WARNING in said.err
    summary = json.loads(said.out)
    assert (summary["datasets"]["good"]["path"], summary["unfinished"]) == (str(mixed.version("good")), ["good"])


def test_a_failed_check_of_a_published_dataset_is_reported(mixed):
    good = {"source": "data/a.jsonl", "checks": {"max_rejected_share": 0.1, "blocking": []}}
    mixed.recipe({"bad": {"source": "data/b.jsonl", "checks": {"max_rejected_share": 0.1}}, "good": good})
    assert "Warning: good: the check " in mixed.cli("run").err
