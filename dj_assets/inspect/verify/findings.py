"""What `verify` finds about each dataset and blend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from dj_assets.blends.mixture import HELD_OUT, shares_of
from dj_assets.energon.prepared import CRUDE, Address, read_prepared
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.files import Scan, Text, check_version, scan_shard
from dj_assets.inspect.verify.published import PublishedSplit, Stretch, read_json, read_splits
from dj_assets.publish.version_writer import CHECKSUMS
from dj_assets.settings import Mistake
from dj_assets.store.pointer import pointer_path, published_version
from dj_resources.errors import UserError

EXAMPLES = 3


@dataclass
class Findings:
    version: str | None
    files: int = 0
    bytes: int = 0
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    shared_text: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each held-out split, how many of its samples have a text that train has too, with examples."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, scans: Sequence[Scan]) -> None:
        self.files += len(scans)
        self.bytes += sum(scan.size for scan in scans)
        self.errors += [scan.fault for scan in scans if scan.fault]


def verify_published(plan: Plan, names: Sequence[str], workers: int) -> dict[str, Findings]:
    """Each file is read once, however many of these have it. `workers` counts the loader's on all ranks."""
    if not (find_spec("megatron") and find_spec("megatron.energon")):
        raise UserError("verify loads the output with Energon. Install dj-assets with its [energon] extra.")
    findings = {name: Findings(published_version(plan.store.output, name)) for name in names}
    splits, own = dict[str, dict[str, PublishedSplit]](), {name: set[str]() for name in names}
    for name, found in findings.items():
        try:
            if found.version is None:
                raise Mistake(f"{plan.store.output.locate(pointer_path(name))} is not published yet. Run the recipe.")
            for version in (found.version, *read_json(plan, found.version, CHECKSUMS).get("members", ())):
                found.add(plan.memo.get(("checked", version), partial(check_version, plan, version)))
                if version.startswith("datasets/") and not found.errors:
                    data = read_prepared(Address(plan.store.output.locate(version), True), plan.resources.storage)
                    own[name].update((data.address / shard).location for shard in data.counts)
            if not found.errors:
                splits[name] = read_splits(plan, found.version)
        except Mistake as mistake:
            found.errors.append(str(mistake))
    scans = _scan_shards(plan, list(splits.values()), set().union(*own.values()))
    for name, published in splits.items():
        found = findings[name]
        read = own[name] | {stretch.shard.location for split in published.values() for stretch in split.stretches}
        found.add([scans[shard] for shard in sorted(read)])
        if not found.errors:
            _find_shared_text(found, published, scans)
            for split in published:
                _load(plan, name, found, split, published[split], workers)
    return findings


def _scan_shards(plan: Plan, versions: Sequence[Mapping[str, PublishedSplit]], own: set[str]) -> dict[str, Scan]:
    """Held-out shards come first, so that of train's texts only those that they have too are remembered."""
    held_out, train, others = set[str](), set[str](), set(own)
    for splits in versions:
        is_compared = "train" in splits and any(split in HELD_OUT for split in splits)
        for name, split in splits.items():
            kind = others if not is_compared else held_out if name in HELD_OUT else train if name == "train" else others
            kind.update(stretch.shard.location for stretch in split.stretches)

    def scan(shards: set[str], wanted: set[int] | None) -> dict[str, Scan]:
        order = sorted(shards)
        found = plan.resources.compute.each(
            lambda shard: scan_shard(plan, Address(shard, True), shard in own, wanted), order
        )
        return dict(zip(order, found, strict=True))

    scans = scan(held_out, None)
    scans |= scan(train - held_out, {text.digest for each in scans.values() for text in each.texts})
    return scans | scan(others - train - held_out, set())


def _texts(stretches: Sequence[Stretch], scans: Mapping[str, Scan]) -> Iterator[tuple[str, Text]]:
    for stretch in stretches:
        texts = scans[stretch.shard.location].texts
        if stretch.offsets is not None:
            texts = [texts[at] for at in np.flatnonzero(np.isin([text.offset for text in texts], stretch.offsets))]
        yield from ((stretch.member, t) for t in texts if t.number in stretch.numbers and t.key not in stretch.without)


def _find_shared_text(found: Findings, splits: Mapping[str, PublishedSplit], scans: Mapping[str, Scan]) -> None:
    for split in (split for split in splits if split in HELD_OUT and "train" in splits):
        trained: dict[int, tuple[str, str]] = {}
        for member, text in _texts(splits["train"].stretches, scans):
            trained.setdefault(text.digest, (member, text.key))
        held = _texts(splits[split].stretches, scans)
        shared = {(member, text.key): trained[text.digest] for member, text in held if text.digest in trained}
        examples = [
            {"dataset": member, "key": key, "train_dataset": other, "train_key": other_key}
            for (member, key), (other, other_key) in list(shared.items())[:EXAMPLES]
        ]
        found.shared_text[split] = {"samples": len(shared), "examples": examples}
        if shared:
            pairs = "; ".join(
                "{key} of {dataset} is {train_key} of {train_dataset}".format(**each) for each in examples
            )
            total = sum(member["samples"] for member in splits[split].members)
            found.warnings.append(
                f"{len(shared):,} of the {total:,} samples in {split} have a text that is in train too: {pairs}."
            )


def _load(plan: Plan, name: str, found: Findings, split: str, published: PublishedSplit, workers: int) -> None:
    from dj_assets.inspect.verify import loading

    pointer, members = Address(plan.store.output.locate(pointer_path(name)), False), published.members
    try:
        with loading.joiners_at_hand(published.joiners, plan.recipe_file.path.parent) as absent:
            drawn = loading.draw(pointer.seen_from(pointer), split, published, workers)
    except Exception as error:  # noqa: BLE001 (Whatever Energon or a joiner raises is the finding.)
        cause = str(error) if isinstance(error, Mistake) else f"{type(error).__name__}: {str(error)[:500]}"
        found.errors.append(f"Energon cannot load {split} from {pointer.location}: {cause}")
        return
    found.warnings += [
        f"{split}: {joiner} cannot be imported here, so the join was read without it." for joiner in absent
    ]
    blend = plan.recipe.blends.get(name)
    if len(types := set(drawn.types) - {CRUDE, "dict"}) > 1 and not absent and not (blend and blend.mixed_types):
        found.warnings.append(f"{split}: samples load as {' and '.join(sorted(types))}, which cannot share a batch.")
    is_drawn, total = split not in HELD_OUT, sum(member["samples"] for member in members)
    counts = [drawn.samples[at] if is_drawn else member["samples"] for at, member in enumerate(members)]
    sizes = [drawn.sizes[at] if is_drawn else member.get(published.unit, 0) for at, member in enumerate(members)]
    requested = shares_of(members, published.unit) or [member["share"] for member in members]
    rows = [
        {key: member[key] for key in ("dataset", "split", "samples", "notes")}
        | {"requested": share, "delivered": size / (sum(sizes) or 1), "drawn": count if is_drawn else None}
        | ({"in_an_epoch": member["in_an_epoch"]} if drawn.is_epoch else {})
        for member, share, size, count in zip(members, requested, sizes, counts, strict=True)
    ]
    found.splits[split] = {"mode": published.mode, "unit": published.unit, "read_once": not is_drawn, "members": rows}
    if is_drawn and total < workers:
        message = f"{split} has {total:,} samples for {workers:,} workers, and Energon fails on a worker with none."
        if any(name in plan.recipe.needs(other) for other in plan.recipe.blends):
            found.warnings.append(f"{message} With that many, load it only through a blend.")
        else:
            found.errors.append(f"{message} Use fewer workers.")
    elif is_drawn and published.mode != "single":
        found.warnings += (f"{split}: {warning}" for warning in _shortfalls(published, counts, drawn.is_epoch, workers))


def _shortfalls(published: PublishedSplit, counts: Sequence[int], is_epoch: bool, workers: int) -> list[str]:
    small = [
        f'"{member["dataset"]}" has {member["samples"]:,} samples for {workers:,} workers, so some workers never draw'
        " from it. Use fewer workers, or give it more samples."
        for member in published.members
        if member["samples"] < workers
    ]
    off = []
    for member, count in zip(published.members, counts, strict=True):
        due = member["in_an_epoch"] if is_epoch else member["share"] * sum(counts)
        if abs(count - due) > (due / 100 if is_epoch else 5 * math.sqrt(due * (1 - member["share"])) + 2):
            cause = " Each worker rounds a fraction of a repetition down." * (is_epoch and count < due and workers > 1)
            if published.mode == "blend_epochized" and not is_epoch and member["notes"] and count > due:
                cause = " Energon paces it by all the samples in its shards, so it is used up early in the epoch."
            off.append(f'"{member["dataset"]}" gave {count:,} samples where {round(due):,} were due.{cause}')
    return small or off
