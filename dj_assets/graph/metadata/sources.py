"""The metadata of a source asset's observations: what is stale and why, and which partition holds each file.

Each dataset and blend has one source asset, which stands for its inputs. A *key* is Dagster's name for a partition.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.reasons import first_few
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.tables import metadata_table
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.natural_order import natural_order

FILES_IN_SUMMARY = 1_000
"""The most files that the source asset's Overview lists. With more, it lists none."""
FILES_IN_PARTITION = 10_000
"""The most files that one partition's metadata names."""
PARTITIONS_SHOWN = 20

FileSizes = Mapping[str, int]
"""The size of each file in bytes, by its label, which is the path that messages show."""


class StaleStep(NamedTuple):
    """A step that is stale, as one line of `dj-assets status` describes it."""

    step: str
    partitions: list[int | str]
    reason: str


def files_by_partition(graph: RecipeGraph, plan: Plan, name: str) -> dict[str, dict[str, int]]:
    """Return a dataset's source files by partition key. A large file is cut into ranges, and may be in several."""
    first_step = graph.pipelines[name].steps[0]
    if not first_step.reads_files:
        return {}
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for piece in plan.sources.pieces(name):
        key = graph.partitions.key_of(first_step, piece)
        for span in piece.spans:
            files[key][span.file.label] = span.file.entry.size
    return dict(files)


def partitions_by_file(files: Mapping[str, FileSizes]) -> dict[str, list[str]]:
    """Invert the result of `files_by_partition`. Both the files and their partitions are sorted."""
    partitions = defaultdict(list)
    for key in sorted(files, key=natural_order):
        for label in files[key]:
            partitions[label].append(key)
    return {label: partitions[label] for label in sorted(partitions, key=natural_order)}


def source_partition_metadata(files: FileSizes) -> dict[str, Any]:
    labels = escape_unstorable(first_few(files, FILES_IN_PARTITION))
    return {"files_in_partition": labels or "none"}


def source_summary(graph: RecipeGraph, stale: Sequence[StaleStep], files: Mapping[str, FileSizes]) -> dict[str, Any]:
    """Return what the source asset's Overview shows: the stale steps, and the files of all partitions."""
    summary: dict[str, Any] = {"status": "Everything is up to date."}
    if stale:
        summary["status"] = f"Stale. The job {graph.names.catch_up_job} brings it up to date."
        summary["stale"] = _stale_steps_table(stale)
    if files:
        summary |= _files_summary(graph, files)
    return summary


def problem_summary(problem: str, previous: dg.AssetObservation | None) -> dict[str, Any]:
    """Return the summary for a source or an output that cannot be read. It keeps what was last known to be stale."""
    summary: dict[str, Any] = {"status": escape_unstorable(f"What is stale cannot be told. {problem}")}
    if previous and "stale" in previous.metadata:
        summary["stale"] = previous.metadata["stale"]
    return summary


def steps_listed_as_stale(observation: dg.AssetObservation | None) -> set[str]:
    """Return the names of the stale steps in an earlier observation's summary."""
    table = observation.metadata.get("stale") if observation else None
    if not isinstance(table, dg.TableMetadataValue):
        return set()
    return {str(record.data["asset"]) for record in table.records}


def _stale_steps_table(stale: Sequence[StaleStep]) -> dg.TableMetadataValue:
    rows = [
        {"asset": step, "partitions": first_few(partitions, PARTITIONS_SHOWN), "why": reason}
        for step, partitions, reason in stale
    ]
    return metadata_table(rows)


def _files_summary(graph: RecipeGraph, files: Mapping[str, FileSizes]) -> dict[str, Any]:
    sizes: dict[str, int] = {}
    for partition_files in files.values():
        sizes.update(partition_files)
    summary: dict[str, Any] = {"files": len(sizes), "bytes": sum(sizes.values())}
    if len(sizes) > FILES_IN_SUMMARY:
        job_name = graph.names.find_file_job
        summary["partition_of_each_file"] = f"There are too many to list here. The job {job_name} finds any."
    else:
        rows = [{"file": label, "partition": ", ".join(keys)} for label, keys in partitions_by_file(files).items()]
        summary["partition_of_each_file"] = metadata_table(rows)
    return summary
