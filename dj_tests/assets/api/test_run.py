"""`dj_assets.run` and `dj_assets.status`, against the commands."""

import asyncio
import dataclasses
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hatchling.builders.wheel import WheelBuilder

import dj_assets
from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_tests.assets.ui.agreement import assert_agreement
from dj_tests.manual.pages import ROOT
from dj_tests.project import docs


@pytest.fixture
def two(project):
    """`long` is made from `web`, and `other` stands alone."""
    project.write("data/a.jsonl", docs("a", 14))
    project.write("other/a.jsonl", docs("other", 3))
    datasets = {
        "web": {"source": "data"},
        "long": {"from": "web", "filter": [{"length": {"min_chars": 20}}]},
        "other": {"source": "other"},
    }
    project.recipe(datasets, blends={"mix": {"train": "long"}})
    return project


def test_the_results_have_the_facts_of_the_commands(two, capsys):
    before = dj_assets.status(two.path)
    assert before.stale and before["long"].steps["filter"].stale == 1
    assert before.to_dict() == json.loads(two.cli("status", "--json").out)
    assert f"{before!r}\n" == two.cli("status").out

    result = dj_assets.run(two.path)
    printed = capsys.readouterr()
    assert "long/filter: 1 computed" in printed.err and not printed.out
    assert result["long"].steps["filter"] == dj_assets.StepResult(1, 0, rows=12, rejected=2, rows_in=14)
    assert result["long"].rows == result["long"].splits["train"]["rows"] == len(two.samples("long"))
    assert result["long"].path == str(two.version("long"))
    assert result.blends["mix"].metadataset == str(two.out / "mix.yaml")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.datasets = {}

    again = dj_assets.run(two.path, progress=False)
    assert capsys.readouterr().err == ""
    assert result.computed and not again.computed and not dj_assets.status(two.path).stale
    assert again.to_dict() == two.run()
    assert f"\n{again!r}\n\n" == two.cli("run").out


def test_names_build_what_they_need_and_the_ui_agrees(two):
    dj_assets.run(two.path)
    two.write("data/b.jsonl", docs("b", 7))
    two.write("other/b.jsonl", docs("b", 2))
    assert list(dj_assets.run(two.path, "long").datasets) == ["web", "long"]
    status = dj_assets.status(two.path)
    assert [name for name in ("web", "long", "other", "mix") if status[name].stale] == ["other", "mix"]
    with open_instance(dagster_home(load_recipe(two.path))) as instance:
        assert assert_agreement(two, instance).stale
        dj_assets.run(two.path)
        assert not assert_agreement(two, instance).stale
    with pytest.raises(dj_assets.UserError, match='no dataset or blend is called "lung"'):
        dj_assets.run(two.path, ["lung"])


def test_a_trial_publishes_nothing_and_can_be_read(two):
    recipe = {"datasets": {"web": {"source": "data"}}}
    result = dj_assets.run(recipe, limit=3)
    assert 'dj_assets.read(recipe, "web", trial=3)' in repr(result)
    assert dj_assets.read(recipe, "web", trial=3).collect().height == 3
    assert not (two.out / "web.yaml").exists()


def test_a_failure_is_raised_after_the_rest_is_published(two):
    two.write("other/a.jsonl", "{\n" * 30)
    with pytest.raises(dj_assets.UserError, match=r"other/a\.jsonl"):
        dj_assets.run(two.path)
    assert len(two.samples("long")) == 12


def test_it_runs_in_an_event_loop_and_on_several_threads(two):
    async def in_loop():
        return dj_assets.run(two.path, "web")

    assert asyncio.run(in_loop())["web"].rows == 14
    with ThreadPoolExecutor() as threads:
        long = threads.submit(dj_assets.run, two.path, "long")
        other = threads.submit(dj_assets.run, two.path, "other")
    assert (long.result()["long"].rows, other.result()["other"].rows) == (12, 3)


WATCHED_PROGRAM = """
import ctypes, logging, os, random, signal, sys, warnings

def handler(number):
    action = ctypes.create_string_buffer(512)
    ctypes.CDLL(None).sigaction(number, None, action)
    return signal.getsignal(number), action.raw[:8]

def state():
    logs = logging.root.level, list(logging.root.handlers), logging.lastResort.formatter
    hooks = random.getstate(), sys.excepthook, sys.unraisablehook, sys.stdout, sys.stderr, warnings.showwarning
    return [handler(2), handler(15), set(os.environ.items()), os.getcwd(), list(warnings.filters), logs, hooks]

def refuse(*arguments):
    raise AssertionError("A signal handler was set.")

signal.signal(signal.SIGTERM, print)
signal.signal = refuse
before = state()
import dj_assets
assert not {"dagster", "polars", "pydantic"} & set(sys.modules)
recipe = {"compute": {"memory": "200MB"}, "datasets": {"web": {"source": "data", "dedup": "near"}}}
dj_assets.status(recipe)
dj_assets.run(recipe, limit=2)
dj_assets.run(recipe)
dj_assets.read(recipe, "web").collect()
for old, new in zip(before, state()):
    assert old == new, old ^ new if isinstance(old, set) else (old, new)
assert all(callable(getattr(dj_assets, name)) for name in dj_assets.__all__)
"""


def test_the_process_is_left_as_it_was(two):
    said = two.shell("python", "-c", WATCHED_PROGRAM)
    assert said.code == 0, said.err


def test_the_wheel_says_that_it_is_typed(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert {"dj_assets/py.typed", "dj_resources/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
