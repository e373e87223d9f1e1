"""How many rows each stage and each filter took in and let through. Records have these counts, so no row is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.filters import BatchFilter
from dj_assets.report.reading import fresh
from dj_assets.stages.filter.step import FilterStep


@dataclass(frozen=True)
class Level:
    label: str
    anchor: str
    """The end of its section's id."""
    rows: int
    dropped: int
    pieces: int
    """The fresh ones, which are all that the counts cover."""
    stale: int


def read_funnel(plan: Plan, steps: Sequence[PieceStep]) -> list[Level]:
    return [level for step in steps for level in _levels(plan, step)]


def _levels(plan: Plan, step: PieceStep) -> Iterator[Level]:
    results = fresh(plan, step).values()
    pieces = len(results), len(plan.results(step)) - len(results)
    rows, rejected = sum(result.rows for result in results), sum(result.rejected for result in results)
    rules = step.rules if isinstance(step, FilterStep) else ()
    filters = [(index, rule) for index, rule in enumerate(rules) if isinstance(rule, BatchFilter)]
    if not filters:
        yield Level(step.stage, step.stage, rows, rejected, *pieces)
    rows += rejected
    for index, rule in filters:
        dropped = sum(result.facts_as(dict[str, int]).get(f"dropped/{index}", 0) for result in results)
        yield Level(rule.name, f"filter-{index}", rows := rows - dropped, dropped, *pieces)
