"""Keeps a tick, one evaluation of a sensor, within the time that Dagster allows.

A tick that Dagster cuts off leaves no trace, so the next tick would try the same work and be cut off too.
"""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.graph.structure.recipe_graph import RecipeGraph

T = TypeVar("T")

MAX_LOOKUPS_PER_TICK = 2_000
"""The most stored results that a tick looks up. One that no manifest has yet takes up to four requests to a bucket."""


def fits_in_tick(graph: RecipeGraph, plan: Plan, names: Collection[str]) -> bool:
    """Return whether the named datasets and blends have few enough results for a tick to look them all up."""
    lookups = 0
    for step in graph.steps:
        if step.name in names and isinstance(step, PieceStep):
            lookups += len(plan.pieces(step))  # It has one result for each piece of the source.
    return lookups <= MAX_LOOKUPS_PER_TICK


def call_with_timeout(seconds: float, plan: Plan, function: Callable[[], T]) -> T | None:
    """Return what `function` returns. If the call outlasts `seconds`, cancel the work of `plan` and return None."""
    if seconds <= 0:
        return None
    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="dj-survey")
    future = executor.submit(function)
    executor.shutdown(wait=False)  # The plan writes nothing, so a late call can be left to end by itself.
    if wait([future], seconds).done:
        return future.result()
    plan.resources.compute.cancel()
    return None
