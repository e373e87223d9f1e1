"""The files in a blend's version folder."""

from collections.abc import Mapping
from typing import Any

from dj_assets.blends.card import blend_card
from dj_assets.blends.export_formats import write_megatron_list, write_rows
from dj_assets.blends.external import Site
from dj_assets.blends.facts import BlendFacts
from dj_assets.blends.flatten import resolve
from dj_assets.blends.leaves import Leaves, rendered
from dj_assets.blends.mixture import MIXTURE, Leaf, Mixture
from dj_assets.blends.sampler import RowSampler, rows_due
from dj_assets.energon.prepared import Address
from dj_assets.energon.yaml_files import metadataset
from dj_assets.engine.task import TaskContext
from dj_assets.publish.dataset_step import DatasetPublishStep
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.provenance import Provenance
from dj_assets.publish.version_writer import VersionWriter
from dj_assets.settings import Place
from dj_assets.store.pointer import pointer_text

UNITS = ("rows", "samples", "tokens", "bytes")


def write_blend(
    task: TaskContext, name: str, datasets: Mapping[str, DatasetPublishStep], provenance: Provenance, version: str
) -> BlendFacts:
    context, contents, blend = task.context, VersionWriter(task, version), task.context.recipe.blends[name]
    published = {name: context.results.require(dataset) for name, dataset in datasets.items()}
    mixtures, warnings = {}, []
    for split, member in blend.splits.items():
        leaves = Leaves(contents, published, split)
        mixtures[split] = resolve(leaves, Site(context, ("blends", name, split)), member, split, blend.mixed_types)
        # A blend that this one names has warned of its own members.
        warnings += [(message, place) for message, place in leaves.warnings if place[1] == name]
        warnings += _other_vocabularies(task, datasets, mixtures[split])
    described = {split: _described(mixture, blend.splits[split].unit) for split, mixture in mixtures.items()}
    if blend.export.has_rows:
        steps = {name: dataset.shards for name, dataset in datasets.items()}
        drawing = RowSampler(
            task, steps, [leaf for each in mixtures.values() for leaf in each.leaves], blend.export.seed
        )
        for split, mixture in mixtures.items():
            due = rows_due(mixture, split, blend.export)
            write_rows(contents, split, drawing.shuffled(mixture.leaves, due), blend.export.formats)
            for leaf, count in zip(described[split]["members"], due, strict=True):
                leaf["exported"] = count
    for split, mixture in mixtures.items() if "megatron" in blend.export.formats else ():
        write_megatron_list(contents, split, mixture)
    output, entry = Address(task.output.location, True), f"{version}/{name}.yaml"
    splits = {split: _for_energon(mixture) for split, mixture in mixtures.items()}
    contents.put(f"{name}.yaml", metadataset(rendered(splits, output / version)))
    contents.put_json(MIXTURE, {"splits": described})
    versions = {name: result.facts_as(PublishFacts)["version"] for name, result in published.items()}
    contents.finish(blend_card(name, blend, version, mixtures, described, versions, provenance), [*versions.values()])
    return BlendFacts(
        version=version,
        entry=entry,
        splits={split: _totals(each["members"]) for split, each in described.items()},
        pointer=pointer_text(version, metadataset(rendered(splits, output))),
        mixture={split: each["members"] for split, each in described.items()},
        warnings=list(dict.fromkeys(warnings)),
    )


def _for_energon(mixture: Mixture) -> dict[str, Any]:
    if mixture.mode == "single":
        return mixture.leaves[0].reference
    if mixture.mode == "blend":
        return {"blend": [leaf.reference | {"weight": leaf.factor} for leaf in mixture.leaves]}
    return {"blend_epochized": [leaf.reference | {"repetitions": leaf.repetitions} for leaf in mixture.leaves]}


def _described(mixture: Mixture, unit: str) -> dict[str, Any]:
    def sizes(leaf: Leaf) -> dict[str, int | None]:
        # Someone else's bytes are added up from an index that may be large, so only if the weights needed them.
        asked = [each for each in ("rows", "tokens", "bytes") if each != "bytes" or leaf.is_ours or unit == each]
        return {"samples": leaf.samples} | {each: leaf.measure(each) for each in asked}

    members = [
        {"dataset": leaf.label, "split": leaf.split, "sample_type": leaf.sample_type, "share": share}
        | ({"repetitions": leaf.factor, "in_an_epoch": leaf.in_an_epoch} if mixture.mode == "blend_epochized" else {})
        | {name: size for name, size in sizes(leaf).items() if size is not None}
        | {"notes": leaf.notes}
        for leaf, share in zip(mixture.leaves, mixture.shares, strict=True)
    ]
    return {"mode": mixture.mode, "unit": unit, "members": members}


def _totals(members: list[dict[str, Any]]) -> dict[str, int]:
    filled = [{"rows": member["samples"]} | member for member in members]
    return {unit: sum(member[unit] for member in filled) for unit in UNITS if all(unit in member for member in filled)}


def _other_vocabularies(
    task: TaskContext, datasets: Mapping[str, DatasetPublishStep], mixture: Mixture
) -> list[tuple[str, Place]]:
    known = {}
    for leaf in mixture.leaves:
        if leaf.is_ours and leaf.selection and (ids := datasets[leaf.name].attachment_hash(task.context, "vocabulary")):
            known[ids] = leaf
    if len(known) < 2:
        return []
    first, second, *_ = known.values()
    message = f'"{second.name}" has another vocabulary than "{first.name}", so one id means two things in this blend.'
    return [(f"{message} Give one of them vocabulary.from: the other.", second.site.place)]
