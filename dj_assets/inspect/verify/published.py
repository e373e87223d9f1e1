"""A published version, read back from its own files."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import yaml

from dj_assets.blends.join_index import HEADER
from dj_assets.blends.mixture import MIXTURE
from dj_assets.blends.selection import by_shard, cut
from dj_assets.columnar.arrays import Array
from dj_assets.energon.prepared import Address, read_prepared
from dj_assets.engine.plan import Plan
from dj_assets.publish.version_writer import CHECKSUMS
from dj_assets.settings import Mistake
from dj_assets.store.notes import check_format


class Stretch(NamedTuple):
    """What one member reads of one shard."""

    member: str
    shard: Address
    numbers: range
    without: set[str]
    offsets: Array | None = None
    """For a join, those of the samples that it has."""


@dataclass
class PublishedSplit:
    mode: str
    unit: str
    members: list[dict[str, Any]]
    """As in `mixture.json`."""
    stretches: list[Stretch]
    joiners: list[dict[str, str]] = field(default_factory=list)


def read_json(plan: Plan, version: str, name: str) -> dict[str, Any]:
    place = plan.store.output.locate(f"{version}/{name}")
    try:
        return check_format(json.loads(plan.store.output.read(f"{version}/{name}") or b""), place)
    except ValueError:
        advice = "Delete it if it is there, and run again."
        raise Mistake(f"{place} is missing or damaged, or the version is from an earlier release. {advice}") from None


def read_splits(plan: Plan, version: str) -> dict[str, PublishedSplit]:
    """Its checksums must hold."""
    folder, (section, name, _) = Address(plan.store.output.locate(version), True), version.split("/")
    if section == "datasets":
        return {
            split: PublishedSplit(
                "single",
                "samples",
                [{"dataset": name, "split": split, "share": 1.0, "notes": [], **counts}],
                list(_stretches(plan, name, folder, {"path": ".", "split_part": split})),
            )
            for split, counts in read_json(plan, version, "counts.json")["splits"].items()
            if counts["samples"]
        }
    written, splits = yaml.safe_load((folder / f"{name}.yaml").read(plan.resources.storage) or b"")["splits"], {}
    for split, described in read_json(plan, version, MIXTURE)["splits"].items():
        splits[split] = found = PublishedSplit(**described, stretches=[])
        for member, reference in zip(found.members, written[split].get(found.mode, [written[split]]), strict=True):
            if not reference["path"].endswith(".yaml"):
                found.stretches += _stretches(plan, member["dataset"], folder, reference)
                continue
            [join] = yaml.safe_load((folder / reference["path"]).read(plan.resources.storage) or b"")["splits"].values()
            files = read_json(plan, version, CHECKSUMS)["files"]
            [index] = (folder / file for file in files if file.startswith(f"{reference['path']}.cache/"))
            found.stretches += _joined(plan, member["dataset"], index, join)
            found.joiners.append(join["joiner"])
    return splits


def _stretches(plan: Plan, member: str, folder: Address, reference: dict[str, Any]) -> Iterator[Stretch]:
    data = read_prepared(folder / reference["path"], plan.resources.storage, reference.get("split_config"))
    if (shards := data.shards(reference["split_part"])) is None:
        raise Mistake(f'{data.address.location} no longer has the split "{reference["split_part"]}". Run again.')
    kept, without = [shard for shard in shards if shard not in data.excluded], by_shard(data.excluded)
    for run in cut(kept, data.counts, reference.get("subset", {}).get("range")) if not data.is_jsonl else ():
        yield Stretch(member, data.address / run.shard, range(run.start, run.end), without[run.shard])


def _joined(plan: Plan, member: str, index: Address, join: dict[str, Any]) -> Iterator[Stretch]:
    """Of every member of the join."""
    sides = list(join["join"].values() if isinstance(join["join"], dict) else join["join"])
    rows = np.frombuffer(index.read(plan.resources.storage) or b"", "<i8", offset=HEADER.size).reshape(
        -1, len(sides), 3
    )
    rows = rows[slice(*join.get("subset", {}).get("range", [None]))]
    for column, side in enumerate(sides):
        data = read_prepared(index / "../.." / side["path"], plan.resources.storage)
        places = rows[rows[:, column, 0].argsort(kind="stable"), column]
        for position, shard in enumerate(data.splits[side["split_part"]]):
            if len(offsets := places[slice(*np.searchsorted(places[:, 0], [position, position + 1])), 1]):
                yield Stretch(member, data.address / shard, range(data.counts[shard]), set(), offsets)
