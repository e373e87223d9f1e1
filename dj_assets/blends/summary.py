"""Describes a flattened split of a blend as plain data, for `mixture.json`, the card and the report.

A leaf is one dataset or join that the split draws from, and the card is the README.md of the published version.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from dj_assets.blends.facts import MemberSummary, SplitSummary
from dj_assets.blends.mixture import Leaf, Mixture


def summarize_split(mixture: Mixture, weight_unit: str) -> SplitSummary:
    """Return a split's summary. `weight_unit` is what the recipe's weights are shares of, such as `tokens`."""
    members = []
    for leaf, share in zip(mixture.leaves, mixture.shares, strict=True):
        # The keys are published in the order in which they are added here.
        member: dict[str, Any] = {
            "dataset": leaf.published_name,
            "split": leaf.split,
            "sample_type": leaf.sample_type,
            "share": share,
        }
        if leaf.group:
            member["group"] = leaf.group
        if mixture.has_epochs:
            member["repetitions"] = leaf.factor
            member["in_an_epoch"] = leaf.samples_per_epoch
        member |= _known_sizes(leaf, weight_unit)
        member["notes"] = leaf.notes
        members.append(cast(MemberSummary, member))
    return SplitSummary(mode=mixture.mode, unit=weight_unit, members=members)


def _known_sizes(leaf: Leaf, weight_unit: str) -> dict[str, int]:
    units = ["rows", "tokens"]
    # The bytes of a dataset from elsewhere are added up from its index, which may be large, so only if weights need it.
    if leaf.is_from_recipe or weight_unit == "bytes":
        units.append("bytes")
    sizes = {"samples": leaf.samples}
    for unit in units:
        size = leaf.measure(unit)
        if size is not None:
            sizes[unit] = size
    return sizes


def total_counts(members: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Add up each count that every `MemberSummary` has. Where the rows are unknown, each sample counts as one row."""
    totals = {"rows": sum(member.get("rows", member["samples"]) for member in members)}
    for unit in ("samples", "tokens", "bytes"):
        if all(unit in member for member in members):
            totals[unit] = sum(member[unit] for member in members)
    return totals
