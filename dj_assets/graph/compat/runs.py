"""Private parts of Dagster's instance and runs."""

from collections.abc import Mapping

import dagster as dg

from dj_assets.graph.compat.tags import PARTITION_TAG

NO_OUTPUT_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
"""The `compute_logs` setting of an instance that leaves stdout and stderr alone."""


def instance_folder(instance: dg.DagsterInstance) -> str:
    """Return the folder of the instance's local files, which is usually `$DAGSTER_HOME`."""
    return instance.root_directory


def add_run_tags(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run_id, tags)


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


def set_partition_in_memory(run: dg.DagsterRun, key: str, extra_tags: Mapping[str, str]) -> None:
    """Make the run name the partition `key`, in this process only. The stored run does not change.

    Dagster cannot start the op of a partitioned asset in a run that names no partition.
    """
    assert isinstance(run.tags, dict)
    run.tags.update({PARTITION_TAG: key, **extra_tags})


def process_id_of_run(instance: dg.DagsterInstance, run_id: str) -> int | None:
    """Return the id of the process that last started the run, or None if it has not started."""
    starts = _events_of_run(instance, run_id, dg.DagsterEventType.RUN_START)
    return starts[-1].pid if starts else None


def failure_descriptions(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """Return the description of each `dg.Failure` that an op of the run raised, by the op's name."""
    descriptions = {}
    for event in _events_of_run(instance, run_id, dg.DagsterEventType.STEP_FAILURE):
        failure = event.step_failure_data.user_failure_data
        if event.step_key and failure and failure.description:
            descriptions[event.step_key] = failure.description
    return descriptions


def output_metadata(instance: dg.DagsterInstance, run_id: str, label: str) -> object:
    """Return the value of one metadata entry on the output of a run that has exactly one output."""
    [event] = _events_of_run(instance, run_id, dg.DagsterEventType.STEP_OUTPUT)
    return event.step_output_data.metadata[label].value


def is_interruption(failure: dg.DagsterEvent) -> bool:
    """Return whether a failure event was caused by Ctrl-C or by a termination signal."""
    return dg.DagsterExecutionInterruptedError.__name__ in str(failure.event_specific_data)


def _events_of_run(instance: dg.DagsterInstance, run_id: str, kind: dg.DagsterEventType) -> list[dg.DagsterEvent]:
    records = instance.get_records_for_run(run_id, of_type=kind).records
    return [record.event_log_entry.get_dagster_event() for record in records]
