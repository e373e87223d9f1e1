"""Loads one split with Energon, and compares the mixture that it delivers with the one that the recipe requests.

A held-out split, such as val or test, is read once from start to end whatever its weights, so nothing is drawn from
it. Throughout, `workers` is the number of loader workers on all ranks together.

Energon is the data loader that trainers use. A member is a dataset or a join that the split draws from.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from dj_assets.blends.mixture import HELD_OUT_SPLITS, drawn_shares
from dj_assets.energon.address import Address
from dj_assets.energon.prepared import CRUDE_SAMPLE_TYPE
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.joiners import importable_joiners
from dj_assets.inspect.verify.loading import Draw, draw_samples
from dj_assets.inspect.verify.published import PublishedMember, PublishedSplit, label_of
from dj_assets.settings import RecipeError
from dj_assets.store.pointer import pointer_path

MAX_ERROR_CHARS = 500
REPORTED_KEYS = ("dataset", "group", "split", "samples", "notes")
"""What the findings repeat of a member's entry in `mixture.json`."""
UNCOOKED_SAMPLE_TYPES = {CRUDE_SAMPLE_TYPE, "dict"}
"""The trainer's own code decides what these samples become, so they may suit any batch."""

EPOCH_TOLERANCE_PERCENT = 1
"""When a whole epoch is drawn, a member's count of samples may differ by this much from what was due."""
TOLERATED_DEVIATIONS = 5
TOLERATED_SAMPLES = 2
"""In a random draw, a count may be off by `TOLERATED_DEVIATIONS` standard deviations plus this many samples."""


@dataclass
class SplitReport:
    mixture: dict[str, Any] | None = None
    """Each member's requested and delivered share, as JSON. It is None if Energon cannot load the split."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verify_split(plan: Plan, name: str, split_name: str, split: PublishedSplit, workers: int) -> SplitReport:
    """Load a split of the dataset or blend `name` through `<name>.yaml`, as a training job would."""
    pointer = Address(plan.store.output.locate(pointer_path(name)), is_relative=False)
    try:
        with importable_joiners(split.joiners, plan.recipe_file.path.parent) as missing_joiners:
            draw = draw_samples(pointer.path_from(pointer), split_name, split, workers)
    except Exception as error:  # noqa: BLE001 (Whatever Energon or a joiner raises is the finding.)
        return SplitReport(errors=[f"Energon cannot load {split_name} from {pointer.location}: {_describe(error)}"])

    is_held_out = split_name in HELD_OUT_SPLITS
    report = SplitReport(_describe_mixture(split, draw, is_held_out))
    for joiner in missing_joiners:
        report.warnings.append(f"{split_name}: {joiner} cannot be imported here, so the join was read without it.")

    sample_types = sorted(draw.sample_types - UNCOOKED_SAMPLE_TYPES)
    blend = plan.recipe.blends.get(name)
    allows_mixed_types = blend is not None and blend.mixed_types
    if len(sample_types) > 1 and not missing_joiners and not allows_mixed_types:
        report.warnings.append(
            f"{split_name}: samples load as {' and '.join(sample_types)}, which cannot share a batch."
        )
    if is_held_out:
        return report

    if split.samples < workers:
        problem = f"{split_name} has {split.samples:,} samples for {workers:,} workers"
        problem += ", and Energon fails on a worker with none."
        if any(name in plan.recipe.needs(other_blend) for other_blend in plan.recipe.blends):
            report.warnings.append(f"{problem} With that many, load it only through a blend.")
        else:
            report.errors.append(f"{problem} Use fewer workers.")
    elif split.mode != "single":
        # A member that is too small skews every share, so it is reported in place of those.
        warnings = _small_member_warnings(split, workers) or _share_warnings(split, draw, workers)
        report.warnings += [f"{split_name}: {warning}" for warning in warnings]
    return report


def _describe(error: Exception) -> str:
    if isinstance(error, RecipeError):
        return str(error)
    return f"{type(error).__name__}: {str(error)[:MAX_ERROR_CHARS]}"


def _describe_mixture(split: PublishedSplit, draw: Draw, is_held_out: bool) -> dict[str, Any]:
    requested_shares = drawn_shares(split.members, split.unit) or [member["share"] for member in split.members]
    sizes = [member.get(split.unit, 0) for member in split.members] if is_held_out else draw.sizes
    total_size = sum(sizes) or 1

    members = []
    for position, member in enumerate(split.members):
        entry: dict[str, Any] = {key: member[key] for key in REPORTED_KEYS if key in member}
        entry["requested"] = requested_shares[position]
        entry["delivered"] = sizes[position] / total_size
        entry["drawn"] = None if is_held_out else draw.counts[position]
        if draw.is_whole_epoch:
            entry["in_an_epoch"] = member["in_an_epoch"]
        members.append(entry)
    return {"mode": split.mode, "unit": split.unit, "read_once": is_held_out, "members": members}


def _small_member_warnings(split: PublishedSplit, workers: int) -> list[str]:
    return [
        f"{label_of(member)} has {member['samples']:,} samples for {workers:,} workers, so some workers never draw"
        " from it. Use fewer workers, or give it more samples."
        for member in split.members
        if member["samples"] < workers
    ]


def _share_warnings(split: PublishedSplit, draw: Draw, workers: int) -> list[str]:
    """Return a warning for each member whose count is further from what was due than chance explains."""
    warnings = []
    for member, count in zip(split.members, draw.counts, strict=True):
        due, tolerance = _expected_count(member, draw)
        if abs(count - due) <= tolerance:
            continue
        warning = f"{label_of(member)} gave {count:,} samples where {round(due):,} were due."
        if draw.is_whole_epoch:
            if count < due and workers > 1:
                warning += " Each worker rounds a fraction of a repetition down."
        elif count > due and split.mode == "blend_epochized" and member["notes"]:
            # A member's notes say what it leaves out of its shards.
            warning += " Energon paces it by all the samples in its shards, so it is used up early in the epoch."
        warnings.append(warning)
    return warnings


def _expected_count(member: PublishedMember, draw: Draw) -> tuple[float, float]:
    """Return how many of the drawn samples should be a member's, and by how many the count may differ from that."""
    if draw.is_whole_epoch:
        due = member["in_an_epoch"]
        return due, due * EPOCH_TOLERANCE_PERCENT / 100
    due = member["share"] * sum(draw.counts)
    binomial_deviation = math.sqrt(due * (1 - member["share"]))
    return due, TOLERATED_DEVIATIONS * binomial_deviation + TOLERATED_SAMPLES
