"""Lays a recipe's operators out as native datasets, in their order, and notes where each part came from.

A dataset's keys `qa`, `filter` and `dedup` run in that order. If a recipe has only those kinds, an operator that
comes out of that order starts another dataset, which takes its rows `from` the one before. Users' stores and jobs know
those datasets by name. Any other recipe becomes one dataset with `steps`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dj_assets.recipe.data_juicer.adapter import Operator
from dj_assets.settings import KeyPath

KINDS_THAT_MAY_NOT_PRECEDE = {"qa": ("qa", "filter", "dedup"), "filter": ("dedup",), "dedup": ("dedup",)}
"""Maps an operator's kind to the keys that, if the current dataset has one, make the operator start a new dataset."""


@dataclass
class DatasetLayout:
    settings: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """Maps places in the dataset to places in the Data-Juicer recipe."""

    def add(self, operator: Operator, step: dict[str, Any], step_place: KeyPath) -> None:
        """Put an operator into a step, or among the dataset's own keys."""
        place = (*step_place, operator.kind)
        if operator.kind == "filter":
            rules = step.setdefault("filter", [])
            place = (*place, len(rules))
            rules.append(operator.native)
        else:
            step[operator.kind] = operator.native
        if operator.name:
            place = (*place, operator.name)
        self.origins[place] = operator.origin
        for native_key, original_key in operator.original_keys.items():
            self.origins[*place, native_key] = (*operator.origin, original_key)


def lay_out(operators: Sequence[Operator]) -> list[DatasetLayout]:
    """Return at least one dataset. Each after the first takes its rows from the one before."""
    if all(operator.kind in KINDS_THAT_MAY_NOT_PRECEDE for operator in operators):
        return _as_chain(operators)
    return [_as_steps(operators)]


def _as_chain(operators: Sequence[Operator]) -> list[DatasetLayout]:
    chain = [DatasetLayout()]
    for operator in operators:
        if any(kind in chain[-1].settings for kind in KINDS_THAT_MAY_NOT_PRECEDE[operator.kind]):
            chain.append(DatasetLayout())
        chain[-1].add(operator, chain[-1].settings, ())
    return chain


def _as_steps(operators: Sequence[Operator]) -> DatasetLayout:
    steps: list[dict[str, Any]] = []
    dataset = DatasetLayout({"steps": steps})
    for operator in operators:
        if not (operator.kind == "filter" and steps and "filter" in steps[-1]):
            steps.append({})
        dataset.add(operator, steps[-1], ("steps", len(steps) - 1))
    return dataset
