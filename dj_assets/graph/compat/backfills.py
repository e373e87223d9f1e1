"""Starts and lists backfills. Dagster's only public way is the webserver, which a run may not be able to reach."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill
from dagster._core.utils import make_new_backfill_id


class Backfill(NamedTuple):
    backfill_id: str
    job_name: str | None
    """None for a backfill of assets."""
    asset_selection: Collection[dg.AssetKey] | None


class AssetPartitions(NamedTuple):
    """Some of one asset's partitions."""

    definition: dg.PartitionsDefinition
    keys: Collection[str]


def unfinished_backfills(instance: dg.DagsterInstance) -> list[Backfill]:
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    return [Backfill(backfill.backfill_id, backfill.job_name, backfill.asset_selection) for backfill in backfills]


def start_backfill(
    instance: dg.DagsterInstance,
    title: str,
    partitioned: Mapping[dg.AssetKey, AssetPartitions],
    unpartitioned: Collection[dg.AssetKey],
    tags: Mapping[str, str],
) -> str:
    """Ask the daemon to backfill these assets, with `tags` on every run, and return the backfill's id."""
    subsets = {
        asset: partitions.definition.subset_with_partition_keys(partitions.keys)
        for asset, partitions in partitioned.items()
    }
    backfill_id = make_new_backfill_id()
    backfill = PartitionBackfill.from_asset_graph_subset(
        backfill_id=backfill_id,
        backfill_timestamp=time.time(),
        tags=tags,
        dynamic_partitions_store=instance,
        asset_graph_subset=AssetGraphSubset(subsets, set(unpartitioned)),  # type: ignore[call-arg]
        title=title,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    return backfill_id
