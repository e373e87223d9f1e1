"""A split of a blend with its nesting removed: a list of leaves, each with its weight or its repetitions.

A blend is a mixture of datasets, and a leaf is a member of it that is not a blend itself: one dataset, or one join of
datasets. The blend is published as a metadataset, the YAML file from which the data loader Energon draws samples. A
sample is usually one row of a dataset, but it may be a block of rows or a packed sequence of tokens.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dj_assets.blends.facts import BlendMode
from dj_assets.energon.prepared import MISSING_INDEX_ADVICE
from dj_assets.recipe.blend import member_label
from dj_assets.recipe.serialize import serialize

if TYPE_CHECKING:
    from dj_assets.blends.external import MemberLocation
    from dj_assets.blends.selection import Selection

MIXTURE_FILE = "mixture.json"
"""The file in a blend's version that lists the members and shares of each split, as a `facts.SplitSummary`."""
HELD_OUT_SPLITS = ("val", "valid", "validation", "dev", "eval", "test")
"""The splits that Energon's validation loader is for. It reads each sample once, and ignores the weights."""
JOIN_NAME_SEPARATOR = " + "


@dataclass(frozen=True)
class Leaf:
    """A dataset or a join, as Energon will draw from it."""

    name: str
    split: str
    location: MemberLocation
    sample_type: str | None
    """None where the trainer's own code decides it."""
    samples: int
    """How many samples it has, after its subset is taken and its excluded samples are removed."""
    measure: Callable[[str], int | None]
    """Returns its number of `rows`, `tokens` or `bytes`, or None if that cannot be known."""
    reference: dict[str, Any]
    """Its entry in the published metadataset, without the weight or the repetitions. Each path in it is still an
    `Address`, which is turned into text once the folder of the metadataset is known."""
    shuffle_multiplier: int | None
    """How many epochs are shuffled together. None means no shuffling, and -1 means drawing with replacement."""
    selection: Selection | None
    """Which of the dataset's samples it has. A join has None."""
    is_from_recipe: bool
    """Whether its samples are all from the recipe's own datasets."""
    notes: list[str]
    """Remarks for the version's README.md, such as how many samples a subset or an exclusion has removed."""
    has_inferred_media: bool = False
    """Whether it has media that were attached without the recipe asking for them."""
    factor: float = 1.0
    """In a blend by weights, the fraction of all drawn samples that come from it. In a blend with epochs, how many
    passes over it an epoch makes. `Mixture.shares` gives the fraction in both cases."""

    @property
    def group(self) -> str | None:
        """The group of its dataset that it is limited to, if any."""
        return self.selection.group if self.selection else None

    @property
    def label(self) -> str:
        """What messages call it."""
        return member_label(self.name, self.group)

    @property
    def published_name(self) -> str:
        """Its name, with an absolute path such as `/mnt/web` cut to `.../web`, so that it is tied to no machine."""
        return JOIN_NAME_SEPARATOR.join(map(serialize, self.name.split(JOIN_NAME_SEPARATOR)))

    def size(self, unit: str) -> int:
        """Return its number of `samples`, `tokens` or `bytes`. Raise `UserError` if that is unknown or zero."""
        size = self.samples if unit == "samples" else self.measure(unit)
        if size:
            return size
        advice = "Go by samples."
        if unit == "tokens":
            advice = "Give it a vocabulary, state them with tokens: beside it, or go by bytes."
        elif size is None and self.selection and not self.selection.dataset.is_jsonl:
            advice = f"Go by samples, or give it an index. {MISSING_INDEX_ADVICE}"
        raise self.location.error(f"{self.label} has no count of {unit}. {advice}")

    @property
    def samples_per_epoch(self) -> int:
        """How many samples Energon draws from it in an epoch, on one worker.

        Each whole repetition gives every sample `shuffle_multiplier` times. A fraction of a repetition gives that
        fraction of the samples, rounded down.
        """
        samples_per_pass = self.samples * (self.shuffle_multiplier or 1)
        return math.floor(self.factor) * samples_per_pass + self._samples_in_partial_pass

    @property
    def repetitions_for_energon(self) -> float:
        """The `repetitions` that make Energon draw `samples_per_epoch` samples.

        This differs from `factor` where samples are excluded, because Energon takes the fraction of a pass from a
        length that includes them.
        """
        full_passes = math.floor(self.factor)
        energon_length = self.selection.samples_with_excluded if self.selection else self.samples
        if full_passes == self.factor or energon_length == self.samples:
            return self.factor
        # Half a sample more keeps Energon's rounding down from losing one.
        return round_off_noise(full_passes + (self._samples_in_partial_pass + 0.5) / energon_length)

    @property
    def _samples_in_partial_pass(self) -> int:
        return math.floor(self.samples * (self.factor - math.floor(self.factor)))


@dataclass(frozen=True)
class Mixture:
    mode: BlendMode
    leaves: list[Leaf]

    @property
    def has_epochs(self) -> bool:
        return self.mode == "blend_epochized"

    @property
    def shares(self) -> list[float]:
        """Each leaf's share of the samples that are drawn."""
        amounts = [leaf.samples_per_epoch if self.has_epochs else leaf.factor for leaf in self.leaves]
        total = sum(amounts)
        return [round_off_noise(amount / total) for amount in amounts]

    def scaled_leaves(self, scale: float) -> list[Leaf]:
        """Return the leaves with their factors multiplied, as they count in a blend around this one."""
        return [replace(leaf, factor=leaf.factor * scale) for leaf in self.leaves]


def round_off_noise(number: float) -> float:
    """Round to 12 significant digits. The rest may differ between processors, and can turn one pass into 0.9999…"""
    return float(f"{number:.12g}")


def drawn_shares(members: Sequence[Mapping[str, Any]], unit: str) -> list[float] | None:
    """Return each member's share of the `samples`, `tokens` or `bytes` that are drawn.

    `members` has the entries of one split in `MIXTURE_FILE`, each a `facts.MemberSummary`. Return None if any member
    has no count of that unit.
    """
    if not all(member.get(unit) for member in members):
        return None
    amounts = [member["share"] * member[unit] / member["samples"] for member in members]
    total = sum(amounts)
    return [amount / total for amount in amounts]
