"""`run` begins its steps while Dagster loads, and Dagster's history is as if its ops had done them."""

import signal
import subprocess
import sys
import threading
import time

import dagster as dg
import pytest

from dj_assets.api.home import dagster_home
from dj_assets.engine import head_start
from dj_assets.engine.progress import Progress
from dj_assets.graph import launch
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.stages.ingest.step import IngestStep
from dj_assets.stages.shards.step import ShardsStep
from dj_tests.assets.ui.agreement import assert_agreement
from dj_tests.project import docs
from dj_tests.settling import let_files_settle

WAIT_SECONDS = 60
ONLY_FOR_DAGSTER = {
    *("dagster", "dagster_pipes", "dagster_shared", "dj_assets", "dj_resources", "alembic", "mako", "sqlalchemy"),
    *("coloredlogs", "docstring_parser", "dotenv", "greenlet", "humanfriendly", "pathlib_abc", "structlog", "upath"),
    *("pytz", "six", "tomllib", "watchdog"),
}


@pytest.fixture
def web(project):
    project.write("data/a.jsonl", docs("a", 20))
    project.write("data/b.jsonl", docs("a", 5) + docs("b", 5))
    project.dataset(filter=[{"length": {"min_chars": 20}}], dedup="exact")
    let_files_settle()
    return project


def test_a_dataset_of_many_pieces_gets_no_head_start(web, monkeypatch):
    plan = web.plan()
    steps = build_pipelines(plan.recipe_file)["web"].steps
    assert head_start.HeadStart(plan, steps, Progress())._steps
    monkeypatch.setattr(head_start, "MANY_PIECES", 0)
    assert not head_start.HeadStart(plan, steps, Progress())._steps


def hold_dagster_back(monkeypatch, until, then=lambda: None):
    """Dagster starts only once a step's `compute` has been called."""
    was_called = threading.Event()
    compute, materialize = until.compute, launch.materialize

    def note_call(*arguments):
        was_called.set()
        compute(*arguments)

    def start_late(*arguments):
        assert was_called.wait(WAIT_SECONDS)
        then()
        return materialize(*arguments)

    monkeypatch.setattr(until, "compute", note_call)
    monkeypatch.setattr(launch, "materialize", start_late)


def open_instance(project):
    return launch.open_instance(dagster_home(load_recipe(project.path)))


def test_what_ran_before_dagster_is_in_its_run(web, monkeypatch):
    def nothing_is_published():
        assert not (web.out / "web.yaml").exists()

    hold_dagster_back(monkeypatch, until=ShardsStep, then=nothing_is_published)
    stages = web.run()["datasets"]["web"]["stages"]
    assert all(stage["computed"] and not stage["reused"] for stage in stages.values())
    assert len(web.samples()) == 21
    with open_instance(web) as instance:
        assert not assert_agreement(web, instance).stale
        [run] = instance.get_runs()
        merge = instance.get_latest_materialization_event(dg.AssetKey(["web", "dedup_merge"]))
        assert run.is_success and merge.run_id == run.run_id
        assert "nothing was published before" in str(merge.asset_materialization.metadata)


def test_work_for_a_later_dagster_run_is_reported_once_as_computed(web, monkeypatch):
    named = {"source": "data", "partition_by": "file", "shards": False}
    web.recipe({"named": named, "other": {"source": "data", "shards": False}, "web": {"from": ["named", "other"]}})
    hold_dagster_back(monkeypatch, until=ShardsStep)
    web.run()
    with open_instance(web) as instance:
        assert len(instance.get_runs()) > 1
        assert not assert_agreement(web, instance).stale
        records = instance.fetch_materializations(dg.AssetKey(["web", "pool"]), limit=100).records
        reported = [record.asset_materialization.metadata for record in records]
        assert {metadata["reused"].value for metadata in reported if "reused" in metadata} == {0}


def test_a_failure_before_dagster_fails_its_run_and_the_other_files_go_on(web, monkeypatch):
    web.write("data/c.jsonl", [{"body": "no text"}])
    let_files_settle()
    hold_dagster_back(monkeypatch, until=IngestStep)
    said = web.cli("run")
    assert said.code == 2 and said.err.count('data/c.jsonl: no field "text"') == 1
    assert "web/filter: " in said.err
    with open_instance(web) as instance:
        assert instance.get_runs()[0].is_failure
        assert assert_agreement(web, instance).stale


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_while_dagster_loads_stops_the_step(web, monkeypatch, number):
    def work_until_cancelled(step, task, piece):
        while True:
            task.compute.stop_if_cancelled()
            time.sleep(0.01)

    def interrupt():
        assert signal.getsignal(number) is not signal.SIG_DFL
        signal.raise_signal(number)

    monkeypatch.setattr(ShardsStep, "compute", work_until_cancelled)
    hold_dagster_back(monkeypatch, until=ShardsStep, then=interrupt)
    said = web.cli("run")
    assert said.code == 130 and "failed" not in said.err
    monkeypatch.undo()
    assert set(web.computed()) == {"web/shards", "web/export", "web/publish"}


def test_dagster_loads_no_package_that_a_step_may_be_loading(web):
    script = """
import sys
from dj_assets.api.preloading import preload_modules
from dj_assets.cli.main import main
from dj_assets.pipeline import load_recipe
load_recipe("recipe.yaml")
preload_modules()
before = set(sys.modules)
main(["run", "recipe.yaml"])
print(*(name for name in set(sys.modules) - before if "." not in name and hasattr(sys.modules[name], "__path__")))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=web.folder, capture_output=True, text=True, check=True)
    new_packages = set(done.stdout.splitlines()[-1].split())
    assert "dagster" in new_packages
    assert new_packages - ONLY_FOR_DAGSTER <= {"polars_hash"}


def test_polars_has_bound_numpy_before_any_worker_starts():
    """Its stand-in for NumPy can be replaced only once, so the second of two threads that race for it would fail."""
    script = "import polars, dj_assets.engine.task, numpy; assert polars._dependencies.numpy is numpy"
    subprocess.run([sys.executable, "-c", script], check=True)
