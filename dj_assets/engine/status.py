"""What is stale. Fingerprints alone decide that; `reasons` says why."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from dj_assets.engine.pieces import Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep, Step
from dj_assets.settings import unknown_name_message
from dj_assets.store.records import record_path
from dj_resources.errors import UserError


@dataclass(frozen=True)
class StepStatus:
    fresh: int
    stale: int
    partitions: list[int | str]
    """Those with a stale piece, by number or by name."""


def step_status(plan: Plan, step: Step) -> StepStatus:
    results = plan.results(step)
    stale = [unit for unit, result in results.items() if result is None]
    return StepStatus(len(results) - len(stale), len(stale), partitions_of(step, filter(None, stale)))


def partitioning_dataset(step: Step) -> str | None:
    """The dataset whose `partition_by` names this step's partitions, or None if they are numbered.

    A merge has no partitions, and goes with those of its dataset.
    """
    mode = os.environ.get("DJ_PARTITIONS") or "named"
    if mode not in ("named", "static"):
        raise UserError(f"DJ_PARTITIONS: {unknown_name_message('choice', mode, ['named', 'static'])}")
    recipe = step.file.recipe
    if mode == "static" or step.name not in recipe.datasets:
        return None
    [root] = step.sources() if isinstance(step, PieceStep) else [recipe.root(step.name)]
    return root if recipe.datasets[root].partition_by else None


def partitions_of(step: Step, pieces: Iterable[Piece]) -> list[int | str]:
    """The partitions that these pieces of a step are in: numbers in order, or names in the order of the files."""
    if partitioning_dataset(step):
        return list(dict.fromkeys(piece.lane for piece in pieces))
    return [*sorted({piece.partition for piece in pieces})]


def record_paths(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """The paths of the records that these steps would look for now."""
    paths = set()
    for step in {each for own in steps for each in (own, *own.checks)}:
        for unit in plan.results(step):
            if fingerprint := plan.fingerprint(step, unit):
                paths.add(record_path(step.stage, fingerprint))
            paths.update(step.side_records(plan, unit))
    return sorted(paths)
