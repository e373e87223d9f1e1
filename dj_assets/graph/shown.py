"""Reads what Dagster's UI shows of a step and of a source."""

from collections.abc import Collection
from dataclasses import dataclass

import dagster as dg

from dj_assets.graph import compat
from dj_assets.graph.data_versions import BEFORE_ALL_MARKS, STAMP_TAG, Stamp, mark_of

IDS_AT_ONCE = 500

PartitionKey = str | None
"""None for an asset without partitions."""


@dataclass
class ShownStep:
    stamps: dict[PartitionKey, Stamp]
    """Of each partition that has been materialized."""
    latest: dg.AssetMaterialization | None
    """The asset's Overview shows its metadata."""
    failed: set[PartitionKey]
    """The partitions that show as failed, or will if the current run fails. None stands for the asset as a whole."""


def read_step(instance: dg.DagsterInstance, asset: dg.AssetKey, is_partitioned: bool, run_id: str | None) -> ShownStep:
    """`run_id` is that of the current run."""
    entry = next((record.asset_entry for record in instance.get_asset_records([asset])), None)
    if entry is None:
        return ShownStep({}, None, set())
    event = entry.last_materialization
    latest = event.asset_materialization if event else None
    stamps: dict[PartitionKey, Stamp] = {}
    plans: dict[PartitionKey, str] = {}
    if entry.last_run_id and (event is None or event.run_id != entry.last_run_id):
        plans[None] = entry.last_run_id
    if latest and is_partitioned:
        plans.update(compat.unfulfilled_plans(instance, asset))
        versions = compat.data_versions_by_partition(instance, asset)
        stamps.update({key: Stamp.parse(version) for key, version in versions.items()})
    elif latest:
        stamps[None] = Stamp.parse((latest.tags or {}).get(STAMP_TAG, ""))
    failing = _failed_runs(instance, set(plans.values()) - {run_id}) | {run_id}
    return ShownStep(stamps, latest, {key for key, planner in plans.items() if planner in failing})


def _failed_runs(instance: dg.DagsterInstance, run_ids: Collection[str]) -> set[str]:
    if not run_ids:
        return set()
    return set(instance.get_run_ids(dg.RunsFilter(run_ids=list(run_ids), statuses=[dg.DagsterRunStatus.FAILURE])))


@dataclass
class ShownSource:
    observations: dict[str, dg.AssetObservation]
    """The last of each partition."""
    latest: dg.AssetObservation | None
    """The asset's Overview shows its metadata."""
    latest_id: int

    def mark(self, key: str) -> int | None:
        return mark_of(self.observations[key]) if key in self.observations else None


def read_source(instance: dg.DagsterInstance, asset: dg.AssetKey) -> ShownSource:
    ids = sorted(compat.latest_event_ids(instance, asset, dg.DagsterEventType.ASSET_OBSERVATION).values())
    shown = ShownSource({}, None, max(ids, default=BEFORE_ALL_MARKS))
    for start in range(0, len(ids), IDS_AT_ONCE):
        wanted = dg.AssetRecordsFilter(asset, storage_ids=ids[start : start + IDS_AT_ONCE])
        for record in instance.fetch_observations(wanted, IDS_AT_ONCE, ascending=True).records:
            assert record.partition_key and record.asset_observation
            shown.observations[record.partition_key] = shown.latest = record.asset_observation
    return shown


def last_metadata(instance: dg.DagsterInstance, asset: dg.AssetKey, key: PartitionKey) -> dict[str, object]:
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[key] if key else None)
    records = instance.fetch_materializations(wanted, limit=1).records
    materialization = records[0].asset_materialization if records else None
    return dict(materialization.metadata) if materialization else {}
