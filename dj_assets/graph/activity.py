"""What Dagster's database says about a recipe's runs: who started one, and which have not ended."""

import os
import socket
from collections.abc import Collection

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from dj_assets.graph.compat import PARTITION_TAG
from dj_assets.graph.layout import RANGE_START_TAG, Layout

RECIPE, HOST, UNATTENDED = "dj_assets/recipe", "dj_assets/host", "dj_assets/unattended"
WHOLE = "dj_assets/whole"
"""On a run that brings all partitions up to date, whichever it names."""
OBSERVING = "dj_assets/observing"
"""On a run that only shows what is stale, which nothing need wait for."""
AUTOMATIC = (UNATTENDED, "dagster/sensor_name", "dagster/schedule_name", "dagster/auto_materialize")
ENDED = (dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED)


def host_tags() -> dict[str, str]:
    """For a run whose process is on this machine, so that one can tell when that is gone."""
    return {HOST: socket.gethostname()}


def own_tags(namespace: str) -> dict[str, str]:
    """For such a run that may change the recipe's store."""
    return {RECIPE: namespace} | host_tags()


def names_partitions(run: dg.DagsterRun) -> bool:
    return PARTITION_TAG in run.tags or RANGE_START_TAG in run.tags


def is_unattended(run: dg.DagsterRun) -> bool:
    # "Re-execute" in the UI copies the tags of the first run, and so do Dagster's retries, which add their number.
    is_by_hand = run.parent_run_id is not None and "dagster/retry_number" not in run.tags
    return not is_by_hand and any(tag in run.tags for tag in AUTOMATIC)


def last_run(instance: dg.DagsterInstance, layout: Layout) -> str | None:
    return next(iter(instance.get_run_ids(dg.RunsFilter(tags={RECIPE: layout.names.namespace}), limit=1)), None)


def in_progress(instance: dg.DagsterInstance, layout: Layout) -> str | None:
    """Names a run or a backfill of the recipe that has not ended, whoever started it."""
    fail_abandoned_runs(instance)
    keys = set(map(layout.names.step_key, layout.steps))

    def is_ours(job: str | None, selection: Collection[dg.AssetKey] | None) -> bool:
        return job in layout.job_names or (job == "__ASSET_JOB" if selection is None else bool(keys & {*selection}))

    for run in instance.get_runs(dg.RunsFilter(statuses=[each for each in dg.DagsterRunStatus if each not in ENDED])):
        if OBSERVING in run.tags:
            continue
        if run.tags.get(RECIPE) == layout.names.namespace or is_ours(run.job_name, run.asset_selection):
            return f"run {run.run_id[:8]}"
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        if is_ours(backfill.job_name, backfill.asset_selection):
            return f"backfill {backfill.backfill_id}"
    return None


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """A killed process leaves its run started, where it would hold up the sensor and its pool for ever."""
    statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=statuses, tags=host_tags())):
        starts = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.RUN_START).records
        pids = [record.event_log_entry.get_dagster_event().pid for record in starts]
        if not pids or not pids[-1] or _is_alive(pids[-1]):
            continue
        if (now := instance.get_run_by_id(run.run_id)) and not now.is_finished:  # It may have just ended well.
            instance.report_run_failed(now, "Its process is gone. What it had finished is kept.")


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
