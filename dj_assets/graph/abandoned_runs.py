"""Ends the runs whose process was killed. Dagster leaves them started, so they block sensors and hold pool slots."""

import os

import dagster as dg

from dj_assets.graph.compat.runs import fail_run, process_id_of_run
from dj_assets.graph.run_tags import host_tags


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark as failed each of our runs that was started on this machine by a process that is gone."""
    statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for record in instance.get_run_records(dg.RunsFilter(statuses=statuses, tags=host_tags())):
        run_id = record.dagster_run.run_id
        process_id = process_id_of_run(instance, run_id)
        if not process_id or _is_alive(process_id):
            continue
        run = instance.get_run_by_id(run_id)  # Read again, because the process may have just finished the run.
        if run and not run.is_finished:
            fail_run(instance, run, "Its process is gone. What it had finished is kept.")


def _is_alive(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)  # Signal 0 only checks that the process exists.
    except PermissionError:
        return True
    except OSError:
        return False
    return True
