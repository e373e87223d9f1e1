"""The settings that a blend passes down to its members, which are the datasets, joins and blends inside it.

They are combined by the rules that the data loader Energon uses for nested blends.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dj_assets.recipe import Member
from dj_assets.recipe.blend import WITH_REPLACEMENT
from dj_assets.recipe.member_settings import Range


class EffectiveSettings(NamedTuple):
    """A member's own settings, combined with those of every blend around it."""

    split: str
    subset: Range = Range()
    subflavors: Mapping[str, Any] = {}
    """Values that Energon attaches to each of the member's samples."""
    shuffle_multiplier: int | None = 1
    """How many epochs are shuffled together: the product of every `shuffle_over_epochs_multiplier`. None means no
    shuffling, and -1 means drawing with replacement."""
    is_epochized: bool = False
    """Whether the member is drawn a set number of times in an epoch, rather than by weight."""

    def apply(self, member: Member) -> "EffectiveSettings":
        """Return the effective settings of a member that is directly inside the one that has these."""
        return EffectiveSettings(
            split=member.split_part or self.split,
            subset=member.subset.range.within(self.subset) if member.subset else self.subset,
            subflavors={**member.subflavors, **self.subflavors},
            shuffle_multiplier=_combine_multipliers(self.shuffle_multiplier, member.shuffle_over_epochs_multiplier),
            is_epochized=self.is_epochized or member.is_epochized,
        )

    def for_energon(self) -> dict[str, Any]:
        """Return the subflavors and the multiplier as Energon's YAML files have them, leaving out defaults."""
        settings: dict[str, Any] = {}
        if self.subflavors:
            settings["subflavors"] = dict(sorted(self.subflavors.items()))
        if self.shuffle_multiplier != 1:
            settings["shuffle_over_epochs_multiplier"] = self.shuffle_multiplier
        return settings


def _combine_multipliers(outer: int | None, inner: int | None) -> int | None:
    """Not shuffling, which is None, wins over drawing with replacement, and that wins over any number."""
    if outer is None or inner is None:
        return None
    if WITH_REPLACEMENT in (outer, inner):
        return WITH_REPLACEMENT
    return outer * inner
