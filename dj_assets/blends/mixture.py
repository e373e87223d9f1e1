"""What a split of a blend comes down to, and the arithmetic of weights, temperatures and budgets."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Budget
from dj_assets.recipe.serialize import serialize
from dj_assets.settings import Mistake

if TYPE_CHECKING:
    from dj_assets.blends.external import Site
    from dj_assets.blends.selection import Selection

Mode = Literal["single", "blend", "blend_epochized"]
MIXTURE = "mixture.json"
HELD_OUT = ("val", "valid", "validation", "dev", "eval", "test")
"""The splits that Energon's validation loader is for. It reads each sample once, and ignores the weights."""
LIGHTEST = 1e-30
"""Energon keeps weights as float32."""


@dataclass(frozen=True)
class Leaf:
    """A dataset or a join, as Energon will draw from it."""

    name: str
    split: str
    site: Site
    sample_type: str | None
    """None where the trainer's own code decides it."""
    samples: int
    measure: Callable[[str], int | None]
    """Its rows, tokens or bytes, if they can be known."""
    reference: dict[str, Any]
    """What Energon is told, with each path as an `Address`."""
    selection: Selection | None = None
    """None for a join."""
    is_ours: bool = False
    notes: list[str] = field(default_factory=list)
    factor: float = 1.0
    """Its share of the samples, or its repetitions."""

    @property
    def label(self) -> str:
        """Its name as it is published, which has no folder of this machine."""
        return " + ".join(map(serialize, self.name.split(" + ")))

    def size(self, unit: str) -> int:
        found = self.samples if unit == "samples" else self.measure(unit)
        if not found:
            advice = {"tokens": "Give it a vocabulary, state them with tokens: beside it, or go by bytes."}
            raise self.site.error(f'"{self.name}" has no count of {unit}. {advice.get(unit, "Go by samples.")}')
        return found

    @property
    def multiplier(self) -> int | None:
        multiplier: int | None = self.reference.get("shuffle_over_epochs_multiplier", 1)
        return multiplier

    @property
    def in_an_epoch(self) -> int:
        """As Energon counts on one worker: each whole pass is as long as the shuffle, and the fraction rounds down."""
        passes = math.floor(self.factor)
        return self.samples * passes * (self.multiplier or 1) + math.floor(self.samples * (self.factor - passes))

    @property
    def repetitions(self) -> float:
        """What Energon is told. It takes its fraction of a length that includes excluded samples."""
        passes, length = math.floor(self.factor), self.selection.spanned if self.selection else self.samples
        if passes == self.factor or length == self.samples:
            return self.factor
        return tidy(passes + (math.floor(self.samples * (self.factor - passes)) + 0.5) / length)


@dataclass(frozen=True)
class Mixture:
    mode: Mode
    leaves: list[Leaf]

    @property
    def shares(self) -> list[float]:
        """Of the samples drawn."""
        amounts = [leaf.in_an_epoch if self.mode == "blend_epochized" else leaf.factor for leaf in self.leaves]
        return [tidy(amount / sum(amounts)) for amount in amounts]

    def scaled(self, by: float) -> list[Leaf]:
        return [replace(leaf, factor=leaf.factor * by) for leaf in self.leaves]


def tidy(number: float) -> float:
    """Without the last digits, which may differ between processors, and which make 0.9999… of a whole pass."""
    return float(f"{number:.12g}")


def shares_of(members: Sequence[Mapping[str, Any]], unit: str) -> list[float] | None:
    """For the members of a split in `mixture.json`, if each has a count of that unit."""
    if not all(member.get(unit) for member in members):
        return None
    amounts = [member["share"] * member[unit] / member["samples"] for member in members]
    return [amount / sum(amounts) for amount in amounts]


def weighted(blend: Member, parts: Sequence[Mixture]) -> Mixture:
    """Each member's share of `blend.unit` goes by its weight, times its size to the power of 1/temperature."""
    weights = [member.weight for member in blend.blend]
    if blend.temperature:
        held = [sum(leaf.size(blend.unit) for leaf in part.leaves) for part in parts]
        weights = [w * (size / max(held)) ** (1 / blend.temperature) for w, size in zip(weights, held, strict=True)]
    in_a_draw = [sum(leaf.factor * leaf.size(blend.unit) / leaf.samples for leaf in part.leaves) for part in parts]
    draws = [weight / max(weights) / size for weight, size in zip(weights, in_a_draw, strict=True)]
    leaves = [leaf for part, share in zip(parts, draws, strict=True) for leaf in part.scaled(share / sum(draws))]
    for leaf in leaves:
        if leaf.factor < LIGHTEST:
            raise leaf.site.error(f'the weight of "{leaf.name}" comes to 0. Raise it or the temperature, or remove it.')
    return Mixture("blend_epochized", _budgeted(leaves, blend.budget)) if blend.budget else Mixture("blend", leaves)


def _budgeted(leaves: Sequence[Leaf], budget: Budget) -> list[Leaf]:
    """Shares become repetitions. What a member may not take, being at the cap, goes to the others by their shares."""
    # A dataset that comes through two inner blends is one against the cap.
    names = [(leaf.name, leaf.split, tuple(leaf.selection.runs) if leaf.selection else leaf.samples) for leaf in leaves]
    rates, sizes = Counter[Any](), {name: leaf.size(budget.unit) for name, leaf in zip(names, leaves, strict=True)}
    for name, leaf in zip(names, leaves, strict=True):
        rates.update({name: leaf.factor / leaf.samples})
        if leaf.multiplier not in (1, None):
            raise leaf.site.error("shuffle_over_epochs_multiplier would lengthen the epoch past its budget. Remove it.")
    cap = budget.max_repetitions or math.inf
    if cap * (held := sum(sizes.values())) < budget.amount:
        message = f"the members hold {held:,} {budget.unit}, which {cap:g} times over is {int(cap * held):,}"
        raise Mistake(f"{message} and not {budget.amount:,}. Lower the budget, or raise max_repetitions.", "budget")
    left, repetitions = float(budget.amount), {}
    waiting = [name for name, _ in rates.most_common()]
    for number, name in enumerate(waiting):
        repetitions[name] = min(cap, left * rates[name] / sum(rates[each] * sizes[each] for each in waiting[number:]))
        left -= repetitions[name] * sizes[name]
    repeated = [
        replace(leaf, factor=repetitions[name] * leaf.factor / leaf.samples / rates[name])
        for name, leaf in zip(names, leaves, strict=True)
    ]
    _refuse_overlaps(repeated, cap)
    return repeated


def _refuse_overlaps(leaves: Sequence[Leaf], cap: float) -> None:
    """Two parts of one dataset may each keep to the cap, while the samples that they share do not."""
    steps: dict[str, list[tuple[int, float, str]]] = defaultdict(list)
    for leaf in leaves:
        if leaf.selection:
            for run in leaf.selection.runs:
                shard = (leaf.selection.data.address / run.shard).location
                steps[shard] += [(run.start, leaf.factor, leaf.name), (run.end, -leaf.factor, leaf.name)]
    for in_a_shard in steps.values():
        times = 0.0
        for _, step, name in sorted(in_a_shard):
            if (times := times + step) > cap * (1 + 1e-9):
                message = f'some samples of "{name}" are in several members, and would come {times:.3g} times.'
                raise Mistake(f"{message} Give those members subsets that do not overlap.", "budget", "max_repetitions")
