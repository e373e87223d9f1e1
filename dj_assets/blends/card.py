"""The parts of a blend's card that a dataset's lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dj_assets.blends.mixture import HELD_OUT, Mixture, shares_of
from dj_assets.energon.prepared import CRUDE
from dj_assets.publish.card import card, fenced, front_matter, loading, table
from dj_assets.publish.provenance import Provenance
from dj_assets.recipe import Blend

DATASETS = """\
import datasets

output = "out"  # Where the output folder is now
files = {{split: f"{{output}}/{version}/{extension}/{{split}}/*.{extension}" for split in {splits}}}
rows = datasets.load_dataset("{reader}", data_files=files)
"""
JOINS = (
    "It has a join, so the trainer must be able to import the joiner. Loading it also mends two faults of joins in"
    " Energon 7.4.1, with the Python file under `views/`."
)


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else f"{share:.4%}"


def blend_card(
    blend_name: str,
    blend: Blend,
    version: str,
    mixtures: Mapping[str, Mixture],
    described: Mapping[str, Any],
    members: Mapping[str, str],
    provenance: Provenance,
) -> str:
    summary = ["## Mixture"]
    for split, found in described.items():
        summary += [f"### {split}", _mixture_table(found["members"])]
        if found["mode"] == "blend_epochized":
            summary.append(f"An epoch has {sum(member['in_an_epoch'] for member in found['members']):,} samples.")
        if split in HELD_OUT and found["mode"] != "single":
            summary.append("`get_val_dataset` reads each sample once, whatever the shares.")
    if members:
        links = (f"[{name}](../../../{folder}/README.md)" for name, folder in members.items())
        summary.append(f"The cards of its datasets: {', '.join(links)}.")
    leaves = [leaf for mixture in mixtures.values() for leaf in mixture.leaves]
    is_crude = any(leaf.sample_type == CRUDE for leaf in leaves)
    arguments = ["parallel_shard_iters=1"] * any(leaf.multiplier is None for leaf in leaves)
    load = [loading(f"{version}/{blend_name}.yaml", mixtures, is_crude, arguments)]
    if any(leaf.selection is None for leaf in leaves):
        load.append(JOINS)
    for extension, reader in (("parquet", "parquet"), ("jsonl", "json")):
        if extension in blend.export.formats:
            splits = str(list(mixtures)).replace("'", '"')
            load.append(
                fenced("python", DATASETS.format(version=version, extension=extension, splits=splits, reader=reader))
            )
    if "megatron" in blend.export.formats:
        load.append("`megatron/<split>.txt` has Megatron's weights and prefixes, which start at this folder.")
    return front_matter(blend.export.formats, mixtures) + card(version, summary, load, provenance)


def _mixture_table(members: Sequence[Mapping[str, Any]]) -> str:
    columns: dict[str, list[Any]] = {"Member": [m["dataset"] for m in members], "Split": [m["split"] for m in members]}
    for unit in ("samples", "tokens", "bytes"):
        if shares := shares_of(members, unit):
            columns[unit.capitalize()] = [member[unit] for member in members]
            columns[f"Share of {unit}"] = list(map(percent, shares))
    columns["Repetitions"] = [f"{m['repetitions']:,.3f}" if "repetitions" in m else None for m in members]
    columns["Rows exported"] = [member.get("exported") for member in members]
    columns["Notes"] = ["; ".join(member["notes"]) for member in members]
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True))
