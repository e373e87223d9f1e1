"""What a blend draws from each of its members, as its publication recorded it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dj_assets.plan.plan import Plan
from dj_assets.stages.pipeline import Pipeline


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

    @classmethod
    def of(cls, members: Sequence[Mapping[str, Any]]) -> "Mixture":
        rates = [member["share"] / member["samples"] for member in members]
        units = [unit for unit in ("samples", "tokens", "bytes") if all(member.get(unit) for member in members)]
        totals = {unit: sum(rate * member[unit] for rate, member in zip(rates, members, strict=True)) for unit in units}
        draws = [
            Draw(
                member["dataset"],
                member["split"],
                member["samples"],
                {unit: rate * member[unit] / totals[unit] for unit in units},
                member["repetitions"] if "repetitions" in member else rate / min(rates),
                member.get("notes", ()),
            )
            for rate, member in zip(rates, members, strict=True)
        ]
        return cls(draws, sum(member.get("in_an_epoch", 0) for member in members) or None)


def read_mixtures(plan: Plan, name: str, pipelines: dict[str, Pipeline]) -> dict[str, Mixture]:
    """By split. There are none while the blend is stale."""
    if not (published := plan.result(pipelines[name].publish)):
        return {}
    blends: Any = plan.file.recipe.blends

    def leaves(name: str, split: str, share: float) -> Iterator[dict[str, Any]]:
        if name not in blends:
            counts = plan.need(pipelines[name].publish).facts["splits"][split]
            yield {"dataset": name, "split": split, "share": share, **counts}
            return
        members = blends[name][split].blend
        for member in members:
            part = member.weight / sum(each.weight for each in members)
            yield from leaves(member.dataset, member.split_part or split, share * part)

    found = published.facts.get("mixture") or {split: list(leaves(name, split, 1)) for split in blends[name]}
    return {split: Mixture.of(members) for split, members in found.items()}
