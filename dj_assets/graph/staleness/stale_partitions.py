"""Asks the store which partitions of which steps are stale, in the form that launching runs needs.

A partition is a group of pieces, the parts that a source is cut into. It is stale if the store, the results that are
saved in the output folder, has no up-to-date result for one of them.
"""

from collections.abc import Collection, Mapping

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import Step
from dj_assets.graph.structure.recipe_graph import RecipeGraph

StaleWork = Mapping[Step, Collection[str]]
"""The stale partition keys of each stale step, in the order of the pipeline. An unpartitioned step has no keys."""


def find_stale_partitions(graph: RecipeGraph, plan: Plan, names: Collection[str]) -> StaleWork:
    """Return each stale step of the named datasets and blends, with its stale partition keys."""
    stale_work = {}
    for step in graph.steps:
        if step.name not in names:
            continue
        # A unit is a piece, or None for the one result of a step on the whole dataset.
        stale_units = [unit for unit, result in plan.results(step).items() if result is None]
        if stale_units:
            stale_work[step] = {graph.partitions.key_of(step, piece) for piece in stale_units if piece}
    return stale_work
