"""What a dataset's source shows in the UI: what is stale and why, and which partition holds each file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import first_few
from dj_assets.graph.layout import FIND_FILE, Layout
from dj_assets.graph.samples import plain, table_of
from dj_assets.natural_order import natural_order
from dj_assets.store.hashing import hash_json

FILES_IN_SUMMARY = 1_000
FILES_IN_PARTITION = 10_000
PARTITIONS_SHOWN = 20

Files = Mapping[str, int]
"""The size of each, by its label."""


class StaleStep(NamedTuple):
    """A line of `dj-assets status`."""

    step: str
    partitions: list[int | str]
    why: str


def files_by_partition(layout: Layout, plan: Plan, name: str) -> dict[str, dict[str, int]]:
    """A large file is cut into ranges, and so is in several. Only a dataset with a source has any."""
    first = layout.pipelines[name].steps[0]
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for piece in plan.sources.pieces(name) if first.reads_files else ():
        for span in piece.spans:
            files[layout.key_of(first, piece)][span.file.label] = span.file.entry.size
    return dict(files)


def partitions_by_file(files: Mapping[str, Files]) -> dict[str, list[str]]:
    """In the order of the files."""
    partitions = defaultdict(list)
    for key in sorted(files, key=natural_order):
        for label in files[key]:
            partitions[label].append(key)
    return {label: partitions[label] for label in sorted(partitions, key=natural_order)}


def hash_files(files: Files) -> str:
    return hash_json(files)[:16]


def of_partition(files: Files) -> dict[str, Any]:
    return {"files_in_partition": plain(first_few(files, FILES_IN_PARTITION)) or "none"}


def summary(layout: Layout, stale: Sequence[StaleStep], files: Mapping[str, Files]) -> dict[str, Any]:
    entries: dict[str, Any] = {"status": "Everything is up to date."}
    if stale:
        entries["status"] = f"Stale. The job {layout.catch_up_job} brings it up to date."
        entries["stale"] = table_of(
            [
                {"asset": step, "partitions": first_few(partitions, PARTITIONS_SHOWN), "why": why}
                for step, partitions, why in stale
            ]
        )
    if not files:
        return entries
    sizes = {label: size for in_partition in files.values() for label, size in in_partition.items()}
    entries |= {"files": len(sizes), "bytes": sum(sizes.values())}
    if len(sizes) > FILES_IN_SUMMARY:
        job = layout.names.display_name(FIND_FILE)
        return entries | {"partition_of_each_file": f"There are too many to list here. The job {job} finds any."}
    rows = [{"file": label, "partition": ", ".join(keys)} for label, keys in partitions_by_file(files).items()]
    return entries | {"partition_of_each_file": table_of(rows)}


def of_problem(problem: str, before: dg.AssetObservation | None) -> dict[str, Any]:
    """It keeps what was last known to be stale."""
    known = {"stale": before.metadata["stale"]} if before and "stale" in before.metadata else {}
    return {"status": plain(f"What is stale cannot be told. {problem}")} | known


def stale_assets(observation: dg.AssetObservation | None) -> set[object]:
    """The steps that a summary lists as stale."""
    table = observation.metadata.get("stale") if observation else None
    return {record.data["asset"] for record in table.records} if isinstance(table, dg.TableMetadataValue) else set()
