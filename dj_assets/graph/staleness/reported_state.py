"""Reads back from Dagster's event log what the UI shows of a step's asset and of a source asset.

A *stamp* records what a materialization was reported with. A *marker* on a partition of the source asset makes what
depends on that partition show as unsynced. `data_versions.py` explains both.
"""

from collections.abc import Collection
from dataclasses import dataclass

import dagster as dg

from dj_assets.graph.compat.event_log import (
    data_versions_by_partition,
    latest_event_ids,
    observations_with_ids,
    read_asset_summary,
    unfulfilled_plans,
)
from dj_assets.graph.staleness.data_versions import BEFORE_ALL_MARKERS, STAMP_TAG, Marker, VersionStamp, parse_marker
from dj_assets.graph.structure.partitions import PartitionKey


@dataclass
class ReportedStep:
    stamps: dict[PartitionKey, VersionStamp]
    """The stamp of each partition that has been materialized."""
    latest: dg.AssetMaterialization | None
    """The latest materialization of any partition, whose metadata is on the asset's Overview."""
    failed: set[PartitionKey]
    """The partitions that show as failed, or will if the current run fails. None stands for the asset as a whole."""


@dataclass
class ReportedSource:
    observations: dict[str, dg.AssetObservation]
    """The latest observation of each partition."""
    latest: dg.AssetObservation | None
    """The latest observation of any partition, whose metadata is on the asset's Overview."""
    latest_event_id: int
    """The id of `latest`, or `BEFORE_ALL_MARKERS` if the asset has never been observed."""

    def marker(self, key: str) -> Marker:
        observation = self.observations.get(key)
        return parse_marker(observation) if observation else None


def read_reported_step(
    instance: dg.DagsterInstance, asset: dg.AssetKey, is_partitioned: bool, current_run_id: str | None
) -> ReportedStep:
    summary = read_asset_summary(instance, asset)
    latest = summary.latest_materialization
    stamps: dict[PartitionKey, VersionStamp] = {}
    # A partition shows as failed if a run has planned it, has not materialized it, and has failed.
    planning_runs: dict[PartitionKey, str] = {}
    if summary.unfulfilled_run_id:
        planning_runs[None] = summary.unfulfilled_run_id
    if latest and is_partitioned:
        planning_runs.update(unfulfilled_plans(instance, asset).items())
        for key, data_version in data_versions_by_partition(instance, asset).items():
            stamps[key] = VersionStamp.parse(data_version)
    elif latest:
        tags = latest.tags or {}
        stamps[None] = VersionStamp.parse(tags.get(STAMP_TAG, ""))
    failed_runs = _failed_runs_among(instance, set(planning_runs.values()) - {current_run_id})
    failed = {key for key, run_id in planning_runs.items() if run_id in failed_runs or run_id == current_run_id}
    return ReportedStep(stamps, latest, failed)


def read_reported_source(instance: dg.DagsterInstance, asset: dg.AssetKey) -> ReportedSource:
    event_ids = latest_event_ids(instance, asset, dg.DagsterEventType.ASSET_OBSERVATION).values()
    observations = observations_with_ids(instance, asset, event_ids)
    return ReportedSource(
        observations={observation.partition: observation for observation in observations if observation.partition},
        latest=observations[-1] if observations else None,
        latest_event_id=max(event_ids, default=BEFORE_ALL_MARKERS),
    )


def _failed_runs_among(instance: dg.DagsterInstance, run_ids: Collection[str]) -> set[str]:
    if not run_ids:
        return set()
    failed = dg.RunsFilter(run_ids=list(run_ids), statuses=[dg.DagsterRunStatus.FAILURE])
    return {record.dagster_run.run_id for record in instance.get_run_records(failed)}
