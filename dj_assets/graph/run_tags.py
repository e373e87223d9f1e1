"""The tags that we put on Dagster runs, and what a run's tags say about who started it and what it covers."""

import socket
from collections.abc import Collection, Sequence

import dagster as dg

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.graph.compat.tags import (
    AUTO_MATERIALIZE_TAG,
    PARTITION_TAG,
    RANGE_END_TAG,
    RANGE_START_TAG,
    RETRY_NUMBER_TAG,
    SCHEDULE_TAG,
    SENSOR_TAG,
)
from dj_assets.graph.structure.recipe_graph import RecipeGraph

RECIPE_TAG = "dj_assets/recipe"
"""On a run that may change a recipe's output. Its value is the recipe's namespace, the prefix of its jobs' names."""
HOST_TAG = "dj_assets/host"
"""The name of the machine that the run's process is on. Only that machine can tell whether the process is alive."""
UNATTENDED_TAG = "dj_assets/unattended"
"""On the runs of a backfill that no person started."""
ALL_PARTITIONS_TAG = "dj_assets/whole"
"""On a run that brings all partitions up to date, whichever partition it names."""
OBSERVING_TAG = "dj_assets/observing"
"""On a run that only shows what is stale, which nothing needs to wait for."""
AUTOMATION_TAGS = (UNATTENDED_TAG, SENSOR_TAG, SCHEDULE_TAG, AUTO_MATERIALIZE_TAG)


def host_tags() -> dict[str, str]:
    """Return the tags of a run whose process is on this machine."""
    return {HOST_TAG: socket.gethostname()}


def writing_run_tags(graph: RecipeGraph) -> dict[str, str]:
    """Return the tags of a run on this machine that may change the recipe's output."""
    return {RECIPE_TAG: graph.names.namespace} | host_tags()


def partition_range_tags(keys: Sequence[str]) -> dict[str, str]:
    """Return the tags of a run of these consecutive partitions. With no keys, the run names no partition."""
    if not keys:
        return {}
    if len(keys) == 1:
        return {PARTITION_TAG: keys[0]}
    return {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]}


def has_partition_tags(run: dg.DagsterRun) -> bool:
    return PARTITION_TAG in run.tags or RANGE_START_TAG in run.tags


def covers_all_partitions(run: dg.DagsterRun) -> bool:
    """Return whether the run was started without a choice of partitions."""
    return ALL_PARTITIONS_TAG in run.tags or not has_partition_tags(run)


def is_unattended(run: dg.DagsterRun) -> bool:
    """Return whether automation started the run, and not a person."""
    # "Re-execute" in the UI copies the tags of the first run. So do Dagster's own retries, but they add a retry count.
    is_reexecuted_by_hand = run.parent_run_id is not None and RETRY_NUMBER_TAG not in run.tags
    if is_reexecuted_by_hand:
        return False
    return any(tag in run.tags for tag in AUTOMATION_TAGS)


def listing_tags(graph: RecipeGraph, plan: Plan, names: Collection[str]) -> dict[str, str]:
    """Return tags that make a run use the files that the plan has listed for these datasets, and no later ones."""
    return {
        _listing_tag(graph, name): str(ListingSnapshot.of(plan.sources.files(name)))
        for name in names
        if graph.has_source_files(name)
    }


def parse_listing_tags(graph: RecipeGraph, run: dg.DagsterRun) -> dict[str, ListingSnapshot]:
    """Return, by dataset, the snapshot of source files that a run is limited to."""
    snapshots = {}
    for name in graph.file.recipe.datasets:
        if text := run.tags.get(_listing_tag(graph, name)):
            snapshots[name] = ListingSnapshot.parse(text)
    return snapshots


def _listing_tag(graph: RecipeGraph, dataset: str) -> str:
    return f"dj_assets/files_of_{graph.names.group_name(dataset)}"
