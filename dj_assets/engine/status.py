"""Counts a step's stale results, and names the partitions that they are in. `reasons` says why they are stale.

A result is fresh if it is stored for the current files and settings, and stale otherwise. Most steps have one for each
piece, a part of a source, and a partition is a group of pieces.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep, Step
from dj_assets.settings import unknown_name_message
from dj_assets.store.manifests import merge_note_path
from dj_assets.store.records import record_path
from dj_resources.errors import UserError

PARTITION_MODES = ("named", "static")
"""The values of `DJ_PARTITIONS`. With `static`, partitions are numbered even where the recipe has `partition_by`."""


@dataclass(frozen=True)
class StepStatus:
    """How many of a step's results are fresh, and how many are stale."""

    fresh: int
    stale: int
    partitions: list[int | str]
    """The numbers or names of the partitions that have a stale piece."""


def step_status(plan: Plan, step: Step) -> StepStatus:
    results = plan.results(step)
    stale = [unit for unit, result in results.items() if result is None]
    stale_pieces = [piece for piece in stale if piece]
    return StepStatus(fresh=len(results) - len(stale), stale=len(stale), partitions=partitions_of(step, stale_pieces))


def partitioning_dataset(step: Step) -> str | None:
    """Return the dataset whose `partition_by` names this step's partitions, or None if they are numbered.

    A step for the whole dataset has no partitions of its own, and gets the answer for its dataset's pieces.
    """
    mode = os.environ.get("DJ_PARTITIONS") or "named"
    if mode not in PARTITION_MODES:
        raise UserError(f"DJ_PARTITIONS: {unknown_name_message('choice', mode, PARTITION_MODES)}")
    if mode == "static" or step.name in step.recipe.blends:
        return None
    if isinstance(step, PieceStep):
        if step.has_numbered_partitions:
            return None
        [root] = step.root_datasets()
    else:
        root = step.recipe.root(step.name)
    return root if step.recipe.datasets[root].partition_by else None


def partitions_of(step: Step, pieces: Iterable[Piece]) -> list[int | str]:
    """Return the partitions that these pieces of a step are in: sorted numbers, or names in the order of the files."""
    if partitioning_dataset(step):
        return list(dict.fromkeys(piece.partition_key for piece in pieces))
    return [*sorted({piece.partition for piece in pieces})]


def record_paths(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """Return the path of the record (the JSON file) of every result of these steps, whether it exists or not."""
    all_steps = set()
    for step in steps:
        all_steps.update([step, *step.preconditions])
    paths = set()
    for step in all_steps:
        for unit in plan.results(step):
            if fingerprint := plan.fingerprint(step, unit):
                paths.add(record_path(step.kind, fingerprint))
            paths.update(step.extra_records(plan.context(step), unit))
    return sorted(paths)


def manifest_paths(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """Return the path of every manifest and merge note that these steps may have."""
    paths: list[str] = []
    for step in steps:
        if isinstance(step, PieceStep):
            paths += plan.manifest_paths(step).values()
        else:
            paths.append(merge_note_path(step.name, step.stage))
    return paths
