"""What a blend draws from each of its members, as its publication recorded it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dj_assets.blends.facts import BlendFacts
from dj_assets.blends.mixture import HELD_OUT, shares_of
from dj_assets.engine.plan import Plan
from dj_assets.engine.step import Step


@dataclass(frozen=True)
class Draw:
    """A dataset's split, or a join, in one split of a blend."""

    name: str
    split: str
    samples: int
    shares: dict[str, float]
    """Of what is drawn, by unit."""
    passes: float
    notes: Sequence[str]


@dataclass(frozen=True)
class Mixture:
    draws: list[Draw]
    epoch: int | None
    """Its length in samples. A blend by weights has no end."""
    is_read_once: bool
    """Whether the loader that such a split is for ignores the shares."""


def read_mixtures(plan: Plan, publish: Step) -> dict[str, Mixture]:
    """By split. There are none while the blend is stale."""
    published = plan.result(publish)
    return (
        {split: _mixture(split, each) for split, each in published.facts_as(BlendFacts)["mixture"].items()}
        if published
        else {}
    )


def _mixture(split: str, members: Sequence[Mapping[str, Any]]) -> Mixture:
    shares = {unit: found for unit in ("samples", "tokens", "bytes") if (found := shares_of(members, unit))}
    rates = [member["share"] / member["samples"] for member in members]
    draws = [
        Draw(
            member["dataset"],
            member["split"],
            member["samples"],
            {unit: found[index] for unit, found in shares.items()},
            member["repetitions"] if "repetitions" in member else rates[index] / min(rates),
            member["notes"],
        )
        for index, member in enumerate(members)
    ]
    epoch = sum(member.get("in_an_epoch", 0) for member in members)
    return Mixture(draws, epoch or None, split in HELD_OUT and len(members) > 1)
