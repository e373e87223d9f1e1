"""What a blend draws from each dataset."""

from collections.abc import Iterator
from dataclasses import dataclass

from dj_assets.plan.plan import Plan
from dj_assets.stages.pipeline import Pipeline


@dataclass(frozen=True)
class Draw:
    """One split of one dataset, in one split of a blend."""

    dataset: str
    split: str
    share: float
    """Of the samples that are drawn."""
    samples: int
    tokens: int | None


@dataclass(frozen=True)
class Mixture:
    draws: list[Draw]

    def token_share(self, draw: Draw) -> float | None:
        """None unless all members are tokenized."""
        if not all(each.tokens for each in self.draws):
            return None
        rates = {each: each.share * (each.tokens or 0) / each.samples for each in self.draws}
        return rates[draw] / sum(rates.values())

    def passes(self, draw: Draw) -> float:
        """How often its samples have been drawn by the time that every member's have been once."""
        return draw.share / draw.samples / min(each.share / each.samples for each in self.draws)


def read_mixtures(plan: Plan, name: str, pipelines: dict[str, Pipeline]) -> dict[str, Mixture]:
    """By split. None while the blend is stale."""
    if not plan.result(pipelines[name].publish):
        return {}

    def leaves(name: str, split: str, share: float) -> Iterator[Draw]:
        if name not in plan.file.recipe.blends:
            counts = plan.need(pipelines[name].publish).facts["splits"][split]
            yield Draw(name, split, share, counts["samples"], counts.get("tokens"))
            return
        members = plan.file.recipe.blends[name][split].blend
        for member in members:
            part = member.weight / sum(each.weight for each in members)
            yield from leaves(member.dataset, member.split_part or split, share * part)

    return {split: Mixture(list(leaves(name, split, 1))) for split in plan.file.recipe.blends[name]}
