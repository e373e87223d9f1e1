"""What a blend draws from each of its members, the datasets and joins in it, as its published version records that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dj_assets.blends.facts import BlendFacts
from dj_assets.blends.mixture import HELD_OUT_SPLITS, drawn_shares
from dj_assets.store.records import Result

UNITS = ("samples", "tokens", "bytes")


@dataclass(frozen=True)
class MixtureMember:
    """One source of a split's samples: a split of a dataset, or a join of several."""

    name: str
    group: str | None
    split: str
    samples: int
    shares: dict[str, float]
    """Its share of all that is drawn, in each of `UNITS` that every member has a count of."""
    passes: float
    """How many passes over it an epoch makes. Without epochs, the passes in the time of one over the slowest member."""
    notes: Sequence[str]


@dataclass(frozen=True)
class Mixture:
    """One split of a blend."""

    members: list[MixtureMember]
    epoch_samples: int | None
    """The length of an epoch in samples. A blend by weights is endless, and has None."""
    ignores_shares: bool
    """Whether it is meant for Energon's validation loader, which reads each sample once whatever the shares."""


def read_mixtures(published: Result) -> dict[str, Mixture]:
    """Return the mixture of each split, given the result of the blend's publish step."""
    records_by_split = published.facts_as(BlendFacts)["mixture"]
    return {split: _read_mixture(split, records) for split, records in records_by_split.items()}


def _read_mixture(split: str, records: Sequence[Mapping[str, Any]]) -> Mixture:
    """Return the mixture of one split. `records` has each member's entry in `mixture.json`."""
    shares_by_unit = {}
    for unit in UNITS:
        if shares := drawn_shares(records, unit):
            shares_by_unit[unit] = shares
    passes_per_draw = [record["share"] / record["samples"] for record in records]

    members = []
    for index, record in enumerate(records):
        passes = record["repetitions"] if "repetitions" in record else passes_per_draw[index] / min(passes_per_draw)
        member = MixtureMember(
            name=record["dataset"],
            group=record.get("group"),
            split=record["split"],
            samples=record["samples"],
            shares={unit: shares[index] for unit, shares in shares_by_unit.items()},
            passes=passes,
            notes=record["notes"],
        )
        members.append(member)
    epoch_samples = sum(record.get("in_an_epoch", 0) for record in records)
    return Mixture(members, epoch_samples or None, ignores_shares=split in HELD_OUT_SPLITS and len(members) > 1)
