"""What reporting needs of Dagster, and Dagster has no public call for. `dj_tests/assets/ui` tries all of it."""

from collections.abc import Mapping

import dagster as dg
from dagster._core.definitions.assets.definition.asset_spec import AssetExecutionType
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
from dagster._core.events import AssetMaterializationPlannedData

DATA_VERSION_TAG = "dagster/data_version"
PARTITION_TAG = "dagster/partition"


def silent_output() -> dg.Output[None]:
    """Lets the steps below go on, and leaves it to the asset to report what it has materialized.

    Dagster would report every partition of the run, all with the same data version.
    """
    return dg.Output(None, "result", metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def observable_asset(spec: dg.AssetSpec, op: dg.OpDefinition) -> dg.AssetsDefinition:
    """Dagster's decorators would give the op an input for each of the asset's dependencies."""
    return dg.AssetsDefinition(
        specs=[spec],
        node_def=op,
        keys_by_input_name={},
        keys_by_output_name={"result": spec.key},
        execution_type=AssetExecutionType.OBSERVATION,
    )


def pretend_partition(run: dg.DagsterRun, key: str, tags: Mapping[str, str]) -> None:
    """Dagster cannot start a partitioned step in a run that names no partition. This names one, in memory only."""
    assert isinstance(run.tags, dict)
    run.tags.update({PARTITION_TAG: key, **tags})


def report_planned(
    instance: dg.DagsterInstance, context: dg.OpExecutionContext | None, asset: dg.AssetKey, partition: str | None
) -> None:
    """Says that a run is about to materialize this. If the run fails and has not, the UI shows it as failed."""
    event = dg.DagsterEvent.build_asset_materialization_planned_event(
        job_name=context.job_name if context else "",
        step_key=str(context.op_handle) if context else "",
        asset_materialization_planned_data=AssetMaterializationPlannedData(asset, partition),
    )
    instance.report_dagster_event(event, run_id=context.run_id if context else "", log_level="DEBUG")


def data_versions_by_partition(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, str]:
    found = instance.event_log_storage.get_latest_tags_by_partition(
        asset, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG]
    )
    return {key: tags[DATA_VERSION_TAG] for key, tags in found.items()}


def unfulfilled_plans(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, str]:
    """The partitions that a run planned and none has materialized since, each with that run's id."""
    storage = instance.event_log_storage
    found = storage.get_latest_asset_partition_materialization_attempts_without_materializations(asset)
    return {key: run_id for key, (run_id, _) in found.items()}


def latest_event_ids(instance: dg.DagsterInstance, asset: dg.AssetKey, kind: dg.DagsterEventType) -> Mapping[str, int]:
    """By partition."""
    return instance.get_latest_storage_id_by_partition(asset, kind)
