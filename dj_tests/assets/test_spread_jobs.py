"""Spread merges and mixed shards under the sensor and under a backfill, with a run for each partition."""

import logging

import dagster as dg
import pytest
from dagster._core.test_utils import create_test_daemon_workspace_context
from dagster._core.workspace.load_target import ModuleTarget
from dagster._daemon.backfill import execute_backfill_iteration

from dj_tests.assets.ui.agreement import stale_by_status
from dj_tests.project import docs
from dj_tests.settling import let_files_settle
from dj_tests.watcher import Watcher, one_a_run

SOURCE = {"path": "data", "pack_under": 0}
QUEUE = {"run_coordinator": {"module": "dagster", "class": "QueuedRunCoordinator"}}
DATASETS = {
    "near": {"dedup": "near", "shards": {"mix": "dataset", "max_samples": 4}},
    "lines": {"dedup": "lines"},
    "named": {"partition_by": "folder", "dedup": "exact", "shards": {"mix": "dataset"}},
    "neighbours": {"dedup": "exact", "shards": {"mix": "neighbours"}},
    "vocabulary": {"vocabulary": {"bpe_size": 300}},
}


@pytest.fixture
def instance(project):
    for name in ("mon/a", "mon/b", "tue/c"):
        project.write(f"data/{name}.jsonl", docs(name, 3) + docs("all", 2))
    let_files_settle()
    with dg.instance_for_test(QUEUE) as instance:
        yield instance


def write_recipe(project, kind):
    project.recipe({"web": {"source": SOURCE, **DATASETS[kind]}}, partitions=2, spread_merges=True)


def add_file(project):
    """It comes first, so rows of the other files become duplicates."""
    project.write("data/fri/0.jsonl", docs("new", 2) + docs("tue/c", 1))


def assert_current(project):
    assert not stale_by_status(project)
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize("kind", DATASETS)
def test_the_sensor(project, instance, kind):
    write_recipe(project, kind)
    watcher = Watcher(project, instance, backfill_policy=one_a_run())
    for _ in range(2):
        waves = watcher.waves()
        assert all(run.ok for wave in waves for run in wave)
        assert_current(project)
        add_file(project)


@pytest.mark.parametrize("kind", ["near", *(pytest.param(kind, marks=pytest.mark.long) for kind in list(DATASETS)[1:])])
def test_a_backfill(project, instance, kind, monkeypatch):
    write_recipe(project, kind)
    monkeypatch.setenv("DJ_RECIPE", str(project.path))
    monkeypatch.setenv("DJ_PARTITIONS_PER_RUN", "1")
    watcher = Watcher(project, instance, backfill_policy=one_a_run())
    target = ModuleTarget("dj_assets.definitions", None, None, "recipe")
    with create_test_daemon_workspace_context(target, instance) as workspace:
        for _ in range(2):
            assert watcher.execute(dg.RunRequest(job_name="dj_web_catch_up")).ok
            while instance.get_backfills()[0].status.value == "REQUESTED":
                assert not any(execute_backfill_iteration(workspace, logging.getLogger()))
                wave = []
                for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])):
                    request = dg.RunRequest(
                        job_name=run.job_name, asset_selection=sorted(run.asset_selection), tags=run.tags
                    )
                    wave.append(watcher.execute(request))
                    instance.delete_run(run.run_id)
                assert all(run.ok for run in wave)
            assert_current(project)
            add_file(project)
