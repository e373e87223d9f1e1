"""Private ways to read and write the asset events in Dagster's event log.

A run *plans* a partition by logging that it is about to materialize it. If the run then fails without having done so,
the UI shows the partition as failed. An event's *id* is its storage id, which grows with each event.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import dagster as dg
from dagster._core.events import AssetMaterializationPlannedData

from dj_assets.graph.compat.tags import DATA_VERSION_TAG

IDS_PER_QUERY = 500


class AssetSummary(NamedTuple):
    latest_materialization: dg.AssetMaterialization | None
    unfulfilled_run_id: str | None
    """The last run that planned the asset. None if there is none, or if it made the latest materialization."""


def read_asset_summary(instance: dg.DagsterInstance, asset: dg.AssetKey) -> AssetSummary:
    records = instance.get_asset_records([asset])
    if not records:
        return AssetSummary(None, None)
    entry = records[0].asset_entry
    event = entry.last_materialization
    if event is None:
        return AssetSummary(None, entry.last_run_id)
    is_fulfilled = event.run_id == entry.last_run_id
    return AssetSummary(event.asset_materialization, None if is_fulfilled else entry.last_run_id)


def latest_materialization_ids(instance: dg.DagsterInstance, assets: Sequence[dg.AssetKey]) -> list[int]:
    """Return the id of the latest materialization, or 0, for each of these assets that has any event, in one query."""
    return [record.asset_entry.last_materialization_storage_id or 0 for record in instance.get_asset_records(assets)]


def latest_materialization(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None = None
) -> dg.AssetMaterialization | None:
    """Return the latest materialization of a partition, or of the whole asset if none is given."""
    if partition is None:
        event = instance.get_latest_materialization_event(asset)
        return event.asset_materialization if event else None
    records_filter = dg.AssetRecordsFilter(asset, asset_partitions=[partition])
    records = instance.fetch_materializations(records_filter, limit=1).records
    return records[0].asset_materialization if records else None


def latest_observation(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dg.AssetObservation | None:
    records = instance.fetch_observations(asset, limit=1).records
    return records[0].asset_observation if records else None


def observations_with_ids(
    instance: dg.DagsterInstance, asset: dg.AssetKey, event_ids: Collection[int]
) -> list[dg.AssetObservation]:
    """Return these observations of an asset, oldest first."""
    ordered_ids = sorted(event_ids)
    observations = []
    for start in range(0, len(ordered_ids), IDS_PER_QUERY):
        records_filter = dg.AssetRecordsFilter(asset, storage_ids=ordered_ids[start : start + IDS_PER_QUERY])
        for record in instance.fetch_observations(records_filter, IDS_PER_QUERY, ascending=True).records:
            assert record.asset_observation is not None
            observations.append(record.asset_observation)
    return observations


def latest_event_ids(instance: dg.DagsterInstance, asset: dg.AssetKey, kind: dg.DagsterEventType) -> Mapping[str, int]:
    """Return the id of each partition's latest event of this kind."""
    return instance.get_latest_storage_id_by_partition(asset, kind)


def data_versions_by_partition(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, str]:
    """Return the data version of each partition's latest materialization."""
    tags_by_partition = instance.event_log_storage.get_latest_tags_by_partition(
        asset, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG]
    )
    return {partition: tags[DATA_VERSION_TAG] for partition, tags in tags_by_partition.items()}


def unfulfilled_plans(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, str]:
    """Map each partition that has not been materialized since a run planned it to that run's id."""
    storage = instance.event_log_storage
    attempts = storage.get_latest_asset_partition_materialization_attempts_without_materializations(asset)
    return {partition: run_id for partition, (run_id, _) in attempts.items()}


def report_planned(
    instance: dg.DagsterInstance, context: dg.OpExecutionContext | None, asset: dg.AssetKey, partition: str | None
) -> None:
    """Plan a partition in the run of `context`, or in no run."""
    event = dg.DagsterEvent.build_asset_materialization_planned_event(
        job_name=context.job_name if context else "",
        step_key=context.op_def.name if context else "",
        asset_materialization_planned_data=AssetMaterializationPlannedData(asset, partition),
    )
    instance.report_dagster_event(event, run_id=context.run_id if context else "", log_level="DEBUG")
