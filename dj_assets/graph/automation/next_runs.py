"""Chooses the runs that the source sensor can start now, which make up one *round*.

On one machine, a run takes every step that it can, in all partitions, and reuses what is fresh. On a cluster, each run
has a few partitions. Until a step for the whole dataset (a `DatasetStep`) has run, every partition of the steps after
it looks stale. So those wait for a later round, when it is known which of them have really changed.

A *scheme* is a set of partitions that steps have in common, and one run can hold only one. A *key* names a partition.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.graph.compat.definitions import max_partitions_per_run
from dj_assets.graph.run_batches import RunBatch, batch_by_scheme, stale_ancestors
from dj_assets.graph.staleness.stale_partitions import StaleWork
from dj_assets.graph.structure.partitions import PartitionScheme
from dj_assets.graph.structure.recipe_graph import RecipeGraph


def choose_next_runs(
    graph: RecipeGraph,
    stale_work: StaleWork,
    keys_by_scheme: Mapping[PartitionScheme, Sequence[str]],
    skipped: Collection[Step] = (),
) -> list[RunBatch]:
    """Return runs that can all start at once. They leave out the `skipped` steps, and all that depends on those."""
    if not graph.is_distributed:
        return batch_by_scheme(graph, stale_work, skipped)
    candidates = [step for step in stale_work if step not in skipped]
    batches = []
    for chain in _build_chains(graph, candidates, stale_work):
        scheme = graph.partitions.scheme(chain[0])
        if isinstance(chain[0], DatasetStep):
            batches.append(RunBatch(scheme, chain))
        else:
            batches += _split_by_partitions(graph, chain, stale_work, keys_by_scheme[scheme])
    _append_dataset_steps(graph, batches, candidates, stale_work)
    return batches


def _build_chains(graph: RecipeGraph, candidates: Iterable[Step], stale_work: StaleWork) -> list[list[Step]]:
    """Group steps into chains that can share a run.

    A chain starts with a step whose inputs are fresh. It goes on for as long as a partition of the next step needs
    only the same partition of the chain. A step that fits in no chain is left for a later round.
    """
    chains: list[list[Step]] = []
    for step in candidates:
        prerequisites = set(stale_ancestors(step, stale_work))
        if not prerequisites:
            chains.append([step])
            continue
        chain = next((chain for chain in chains if prerequisites.issubset(chain)), None)
        if chain and _can_share_runs(graph, chain[0], step):
            chain.append(step)
    return chains


def _can_share_runs(graph: RecipeGraph, first: Step, second: Step) -> bool:
    if not isinstance(first, PieceStep) or not isinstance(second, PieceStep) or second.gathers_partitions:
        return False
    has_same_scheme = graph.partitions.scheme(first) == graph.partitions.scheme(second)
    # A run holds its GPU to the end, so it gets no steps that could do without one.
    has_same_pool = graph.concurrency_pool(first) == graph.concurrency_pool(second)
    return has_same_scheme and has_same_pool


def _split_by_partitions(
    graph: RecipeGraph, chain: Sequence[Step], stale_work: StaleWork, all_keys: Sequence[str]
) -> list[RunBatch]:
    """Return a run for each range of stale partitions, with those steps of the chain that are stale in it."""
    scheme = graph.partitions.scheme(chain[0])
    stale_keys = {key for step in chain for key in stale_work[step]}
    batches = []
    for keys in _consecutive_ranges(all_keys, stale_keys, max_partitions_per_run(graph.backfill_policy)):
        steps = [step for step in chain if any(key in stale_work[step] for key in keys)]
        batches.append(RunBatch(scheme, steps, keys))
    return batches


def _consecutive_ranges(
    all_keys: Sequence[str], stale_keys: Collection[str], max_length: int | None
) -> list[list[str]]:
    """Split the stale keys into ranges of neighbours, because a Dagster run can name only a range.

    A range has at most `max_length` keys, or any number if that is None.
    """
    ranges: list[list[str]] = []
    is_previous_stale = False
    for key in all_keys:
        if key in stale_keys:
            if not is_previous_stale or len(ranges[-1]) == max_length:
                ranges.append([])
            ranges[-1].append(key)
        is_previous_stale = key in stale_keys
    return ranges


def _append_dataset_steps(
    graph: RecipeGraph, batches: Sequence[RunBatch], candidates: Iterable[Step], stale_work: StaleWork
) -> None:
    """If an unpartitioned step waits for only one run, itself unpartitioned, add it to that run. This saves a round."""
    batched_steps = {step for batch in batches for step in batch.steps}
    for step in candidates:
        if step in batched_steps or not isinstance(step, DatasetStep):
            continue
        prerequisites = set(stale_ancestors(step, stale_work))
        if not prerequisites.issubset(batched_steps):
            continue
        awaited = [batch for batch in batches if not prerequisites.isdisjoint(batch.steps)]
        if len(awaited) == 1 and not awaited[0].keys and awaited[0].scheme == graph.partitions.scheme(step):
            awaited[0].steps.append(step)
            batched_steps.add(step)
