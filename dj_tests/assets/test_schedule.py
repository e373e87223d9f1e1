import logging

import dagster as dg
import pytest
from dagster._core.test_utils import create_test_daemon_workspace_context
from dagster._core.workspace.load_target import ModuleTarget
from dagster._daemon.backfill import execute_backfill_iteration

from dj_assets import build_definitions
from dj_assets.api.home import dagster_home
from dj_assets.graph.launch import open_instance
from dj_assets.pipeline import load_recipe
from dj_tests.project import docs
from dj_tests.watcher import Ran, Watcher, build, one_a_run


def tick(watcher):
    [schedule] = watcher.repository.schedule_defs
    context = dg.build_schedule_context(watcher.instance, repository_def=watcher.repository)
    found = schedule.evaluate_tick(context)
    return found.skip_message or found.run_requests[0].with_replaced_attrs(job_name=schedule.job_name)


def test_a_schedule_is_one_run_on_one_machine(project):
    project.write("data/a.jsonl", docs("a", 2))
    project.recipe({"web": {"source": "data"}}, partitions=2, schedule={"cron": "@daily", "timezone": "Asia/Tokyo"})
    off, on = (build_definitions(project.path, watch=watch).schedules[0] for watch in (False, True))
    assert (off.cron_schedule, off.execution_timezone) == ("0 0 * * *", "Asia/Tokyo")
    assert (off.default_status.value, on.default_status.value) == ("STOPPED", "RUNNING")
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        watcher = Watcher(project, instance)
        assert watcher.execute(tick(watcher)) == Ran("dj_web_materialize", "0")
        assert len(project.samples()) == 2
        run = instance.create_run_for_job(watcher.repository.get_job("dj_web_materialize"))
        assert tick(watcher) == f"Left out, because run {run.run_id[:8]} has not ended."


def test_with_named_partitions_it_is_one_run_of_those_that_are_stale(project):
    project.write("data/mon/a.jsonl", docs("mon", 2))
    project.recipe({"web": {"source": "data", "partition_by": "folder"}}, schedule="@daily")
    build(project)
    project.write("data/tue/a.jsonl", docs("tue", 2))
    with open_instance(dagster_home(load_recipe(project.path))) as instance:
        watcher = Watcher(project, instance)
        assert watcher.execute(tick(watcher)) == Ran("dj_web_catch_up", "data/tue")
    assert len(project.samples()) == 4


def test_on_a_cluster_it_backfills_those_that_are_stale(project, monkeypatch):
    project.write("data/mon/a.jsonl", docs("mon", 2))
    project.recipe({"web": {"source": "data", "partition_by": "folder"}}, schedule="0 3 * * mon-fri")
    build(project)
    project.write("data/tue/a.jsonl", docs("tue", 2))
    monkeypatch.setenv("DJ_RECIPE", str(project.path))
    monkeypatch.setenv("DJ_PARTITIONS_PER_RUN", "1")
    target = ModuleTarget("dj_assets.definitions", None, None, "recipe")
    queue = {"run_coordinator": {"module": "dagster", "class": "QueuedRunCoordinator"}}
    with dg.instance_for_test(queue) as instance, create_test_daemon_workspace_context(target, instance) as workspace:
        watcher, ran = Watcher(project, instance, backfill_policy=one_a_run()), []
        assert watcher.execute(tick(watcher)).ok
        assert "because backfill" in tick(watcher)
        while instance.get_backfills()[0].status.value == "REQUESTED":
            assert not any(execute_backfill_iteration(workspace, logging.getLogger()))
            for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])):
                assert run.tags["dj_assets/unattended"] == "true"
                ran.append(
                    watcher.execute(
                        dg.RunRequest(job_name=run.job_name, asset_selection=sorted(run.asset_selection), tags=run.tags)
                    )
                )
                instance.delete_run(run.run_id)
    assert ran == [Ran("web/export web/ingest web/shards", "data/tue...data/tue"), Ran("web/publish", "")]
    assert len(project.samples()) == 4


@pytest.mark.parametrize("cron", ["*/15 * * * *", "0,30 9-17/2 1 JAN-jun 7", "05 4 * * sun", "@hourly"])
def test_dagster_takes_each_cron_that_the_recipe_does(project, cron):
    project.recipe({"web": {"source": "data"}}, schedule=cron)
    dg.Definitions.validate_loadable(build_definitions(project.path))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("nightly", "schedule.cron: write five fields"),
        ("0 24 * * *", '"24" is no hour'),
        ("*/0 * * * *", '"*/0" is no minute'),
        ("*/90 * * * *", '"*/90" steps past the last minute'),
        ("0 0 30 2 *", "never comes"),
        ("0 0 31 apr,6 *", "never comes"),
        ({"cron": "@daily", "timezone": "Paris"}, 'no time zone is called "Paris"'),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(project, schedule, message):
    project.recipe({"web": {"source": "data"}}, schedule=schedule)
    assert message in project.cli("check").err
