"""Groups stale steps into Dagster runs. One run can hold only steps that have the same partition scheme.

A *scheme* is a set of partitions: either the recipe's numbered ones, or those that one dataset's `partition_by` names.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dj_assets.engine.step import Step
from dj_assets.graph.structure.partitions import PartitionScheme
from dj_assets.graph.structure.recipe_graph import RecipeGraph


@dataclass
class RunBatch:
    """The work of one Dagster run."""

    scheme: PartitionScheme
    steps: list[Step]
    keys: Sequence[str] = ()
    """The keys of consecutive partitions. If there are none, the run covers all partitions."""


def batch_by_scheme(graph: RecipeGraph, stale: Collection[Step], skipped: Collection[Step] = ()) -> list[RunBatch]:
    """Return the runs that can start now on one machine: one for each scheme, over all its partitions.

    `stale` has each step after those that it depends on. A step is left for later if it depends on a stale step that
    is in another run, or that is `skipped`.
    """
    batches: dict[PartitionScheme, RunBatch] = {}
    for step in stale:
        if step in skipped:
            continue
        scheme = graph.partitions.scheme(step)
        batch = batches.get(scheme) or RunBatch(scheme, [])
        if all(ancestor in batch.steps for ancestor in stale_ancestors(step, stale)):
            batch.steps.append(step)
            batches[scheme] = batch
    return list(batches.values())


def stale_ancestors(step: Step, stale: Collection[Step]) -> list[Step]:
    """Return the steps that have to run before this one can."""
    return [ancestor for ancestor in step.ancestors if ancestor in stale]
