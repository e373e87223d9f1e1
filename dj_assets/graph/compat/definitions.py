"""Private parts of Dagster's assets, jobs and code locations."""

from collections.abc import Set

import dagster as dg
from dagster._core.definitions.assets.definition.asset_spec import AssetExecutionType
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

IMPLICIT_ASSET_JOB = "__ASSET_JOB"
"""The job in which Dagster runs assets that were selected in the UI or on its command line."""
IN_PROCESS_EXECUTORS = ("in_process", "execute_in_process_executor")
OUTPUT_NAME = "result"
"""Dagster's default name for an op's output."""


def unreported_output() -> dg.Output[None]:
    """Return an output that lets the downstream ops run, but for which Dagster reports no materialization.

    Dagster would report every partition of the run, all with the same data version. Our ops report each one.
    """
    return dg.Output(None, OUTPUT_NAME, metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def observable_asset(spec: dg.AssetSpec, op: dg.OpDefinition) -> dg.AssetsDefinition:
    """Return an asset that is observed by running `op`, which has no inputs.

    Dagster's decorators would give the op an input for each of the asset's dependencies.
    """
    return dg.AssetsDefinition(
        specs=[spec],
        node_def=op,
        keys_by_input_name={},
        keys_by_output_name={OUTPUT_NAME: spec.key},
        execution_type=AssetExecutionType.OBSERVATION,
    )


def op_name_of(asset: dg.AssetKey) -> str:
    """Return the name that Dagster gives to an asset's op, which is also the `step_key` of the op's events."""
    return asset.to_python_identifier()


def resolve_job(definitions: dg.Definitions, name: str) -> dg.JobDefinition:
    """Return an asset job in a form that can be executed. The public `get_job_def` warns that it will stop doing so."""
    return definitions.resolve_job_def(name)


def assets_in_job(job: dg.JobDefinition) -> Set[dg.AssetKey]:
    """Return the assets that a job runs. For the `job_def` of an op's context, they are the run's whole selection."""
    return job.asset_layer.selected_asset_keys


def runs_in_one_process(job: dg.JobDefinition) -> bool:
    return job.executor_def.name in IN_PROCESS_EXECUTORS


def max_partitions_per_run(policy: dg.BackfillPolicy) -> int | None:
    """Return the number that was given to `multi_run`, or None for `single_run`."""
    return policy.max_partitions_per_run


def reload_code_location(context: dg.SensorEvaluationContext) -> None:
    """Have the sensor's code location loaded again, with the call behind the UI's Reload button.

    It does nothing if the daemon has no code server to call. Such a daemon restarts its own server every minute.
    """
    create_client = getattr(context.code_location_origin, "create_client", None)
    if create_client is not None:
        create_client().reload_code(timeout=context.instance.code_server_reload_timeout)
