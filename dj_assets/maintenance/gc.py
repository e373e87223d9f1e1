"""Garbage collection: finds and deletes the files in an output folder that no kept version and no next run needs.

A version is a folder that holds one publication of a dataset or blend, and `kept_versions` says which of them stay. A
record describes one result of a step, and names that result's files. Only files that dj-assets wrote are ever garbage,
so whatever a user has put in the output stays.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dj_assets.engine.origins import origin_of
from dj_assets.engine.output_store import TRIAL_FOLDER
from dj_assets.engine.plan import Plan
from dj_assets.engine.status import manifest_paths, record_paths
from dj_assets.engine.step import Step
from dj_assets.maintenance.kept_versions import find_kept_versions, find_published_names
from dj_assets.maintenance.output_files import (
    DELETABLE_KINDS,
    MANIFEST,
    RECORD,
    SOURCE_HASHES,
    SOURCE_HASHES_FOLDER,
    group_by_version,
)
from dj_assets.pipeline import build_pipelines
from dj_assets.store.gc_lock import gc_lock
from dj_assets.store.manifests import MANIFESTS
from dj_assets.store.notes import read_note
from dj_assets.store.pointer import pointer_path
from dj_assets.store.records import result_of
from dj_resources.compute import read_ahead
from dj_resources.errors import UserError
from dj_resources.storage import Folder

CHECKSUMS = "checksums.json"
"""The file in which a finished version lists its other files."""
EXPORTED_ROWS = re.compile(r"(jsonl|parquet|tsv)/\w+/\d{5,}\.\1|megatron/\w+\.(bin|idx)")
"""The files that a version gets before its list of checksums. No record names them until the version is finished."""
UNKNOWN_SHARDS = "so the shards that its version needs are unknown. Run, or delete that version."


@dataclass(frozen=True)
class GarbageReport:
    """What stays in an output folder and what can go. All paths are relative to that folder."""

    file_sizes: dict[str, int]
    """The size in bytes of every file in the output."""
    kept_versions: dict[str, str]
    """Maps the folder of each version that stays to the reason."""
    dropped_versions: list[str]
    garbage: dict[str, list[str]]
    """The files that can go, by their kind and in the order in which to delete them."""
    pointers_outside_recipe: list[str]
    """The `<name>.yaml` files of datasets and blends that the recipe does not have. Their versions stay."""
    input_bytes: int
    """The total size of the recipe's source files and of the media that they name, to compare the output with."""
    missing_inputs: dict[str, str]
    """Maps each dataset or blend whose inputs cannot be read to the error. What it last published from stays."""

    def bytes_of(self, paths: Iterable[str]) -> int:
        return sum(self.file_sizes[path] for path in paths)

    @property
    def output_bytes(self) -> int:
        return sum(self.file_sizes.values())

    @property
    def garbage_bytes(self) -> int:
        return sum(self.bytes_of(paths) for paths in self.garbage.values())


def collect_garbage(plan: Plan, keep_latest: int, before_deleting: Callable[[GarbageReport], None]) -> GarbageReport:
    """Find the garbage and delete it, while no run can write. Raise `UserError` if a run is in progress."""
    output = plan.store.output
    plan.store.open()  # This refuses an output in a newer release's format, before the lock is written into it.
    with gc_lock(output):
        report = find_garbage(plan, keep_latest)
        before_deleting(report)
        for paths in report.garbage.values():
            # `list` waits for the parallel removals, so that each kind is gone before the next is begun.
            list(read_ahead(output.remove, paths, output.parallel_requests))
        for folder in (*report.dropped_versions, TRIAL_FOLDER, SOURCE_HASHES_FOLDER, MANIFESTS):
            output.prune(folder)
    return report


def find_garbage(plan: Plan, keep_latest: int) -> GarbageReport:
    """Work out what can be deleted, and delete nothing. The last `keep_latest` versions of each name stay."""
    output = plan.store.output
    plan.store.open()
    needed, missing_inputs = _files_of_next_run(plan)

    file_sizes = {entry.path: entry.size for entry in output.walk(lambda path: True)}
    version_files = group_by_version(file_sizes)
    published_names = find_published_names(output, file_sizes)
    kept_versions = find_kept_versions(plan, file_sizes, version_files, published_names, keep_latest)

    # Published names count too, because another recipe may share the output, or this one may have been edited.
    needed |= _working_files(plan, {*plan.recipe.datasets, *published_names}, file_sizes)
    recipe_names = {*plan.recipe.datasets, *plan.recipe.blends}
    needed |= _manifests_of((set(published_names) - recipe_names) | missing_inputs.keys(), file_sizes)
    for version, paths in version_files.items():
        if version in kept_versions:
            needed.update(paths)
            needed.update(_shard_files(output, version))

    files_by_record = _read_records(output, file_sizes)
    needed |= _files_of_needed_records(files_by_record, needed)
    needed |= _records_with_only_needed_files(files_by_record, needed)

    recorded_files = set().union(*files_by_record.values())
    for version, paths in version_files.items():
        if version not in kept_versions:
            users_files = set(paths) - recorded_files - _files_written_into(output, version, paths)
            needed |= users_files

    return GarbageReport(
        file_sizes=file_sizes,
        kept_versions=kept_versions,
        dropped_versions=sorted(version for version, paths in version_files.items() if not needed.issuperset(paths)),
        garbage=_deletable_by_kind(file_sizes.keys() - needed),
        pointers_outside_recipe=[pointer_path(name) for name in published_names if name not in recipe_names],
        input_bytes=_input_bytes(plan, plan.recipe.datasets.keys() - missing_inputs.keys()),
        missing_inputs=missing_inputs,
    )


def _files_of_next_run(plan: Plan) -> tuple[set[str], dict[str, str]]:
    """Return the files that a run of the recipe would look for, and the report's `missing_inputs`."""
    paths: set[str] = set()
    missing_inputs = {}
    for name, pipeline in build_pipelines(plan.recipe_file).items():
        try:
            paths.update(record_paths(plan, pipeline.steps), manifest_paths(plan, pipeline.steps))
            paths.update(_files_of_fresh_results(plan, pipeline.steps))
        except (UserError, OSError) as error:
            missing_inputs[name] = str(error)
    return paths, missing_inputs


def _files_of_fresh_results(plan: Plan, steps: Iterable[Step]) -> Iterator[str]:
    """Yield the files of these steps' fresh results, also of those whose record is lost and that a manifest has."""
    for step in steps:
        for result in filter(None, plan.results(step).values()):
            yield from (blob.path for blob in result.blobs())


def _working_files(plan: Plan, names: set[str], paths: Iterable[str]) -> set[str]:
    """Return the records behind each named dataset's or blend's last publication, and its files of source hashes."""
    working_files: set[str] = set()
    for name in names:
        if publication := plan.publications.last_note(name):
            working_files.update(publication.get("records", ()))
    for path in paths:
        match = SOURCE_HASHES.fullmatch(path)
        if match and match["dataset"] in names:
            working_files.add(path)
    return working_files


def _manifests_of(names: set[str], paths: Iterable[str]) -> set[str]:
    return {path for path in paths if (match := MANIFEST.fullmatch(path)) and match["name"] in names}


def _shard_files(output: Folder, version: str) -> Iterator[str]:
    """Yield the shards that a dataset's version reads, and their indexes. They lie outside the version's folder."""
    if not version.startswith("datasets/"):
        return
    info_path = f"{version}/.nv-meta/.info.json"  # The list of shards that the Energon loader reads.
    content = output.read(info_path)
    if content is None:
        raise UserError(f"{output.locate(info_path)} is missing, {UNKNOWN_SHARDS}")
    try:
        shards = json.loads(content)["shard_counts"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{output.locate(info_path)} cannot be read, {UNKNOWN_SHARDS}") from None
    for shard in shards:
        yield posixpath.normpath(f"{version}/{shard}")
        yield posixpath.normpath(f"{version}/{shard}.idx")


def _read_records(output: Folder, paths: Iterable[str]) -> dict[str, set[str]]:
    """Map each path that is a record to the files of its result. A damaged record has none."""

    def read_record(path: str) -> set[str]:
        record = read_note(output, path)
        if not record:
            return set()
        return {blob.path for blob in result_of(record).blobs()}

    records = [path for path in paths if RECORD.fullmatch(path)]
    return dict(zip(records, read_ahead(read_record, records, output.parallel_requests), strict=True))


def _files_of_needed_records(files_by_record: Mapping[str, set[str]], needed: set[str]) -> set[str]:
    needed_files = set()
    for record, files in files_by_record.items():
        if record in needed:
            needed_files |= files
    return needed_files


def _records_with_only_needed_files(files_by_record: Mapping[str, set[str]], needed: set[str]) -> set[str]:
    """Return the records whose files all stay anyway. Keeping such a record costs nothing, and may save work."""
    return {record for record, files in files_by_record.items() if files and files <= needed}


def _files_written_into(output: Folder, version: str, paths: Sequence[str]) -> set[str]:
    """Return the files that dj-assets wrote in a version's folder, by their names if the version is unfinished."""
    checksums_path = f"{version}/{CHECKSUMS}"
    if checksums := read_note(output, checksums_path):
        written = {f"{version}/{name}" for name in checksums.get("files", ())}
    else:
        name_start = len(f"{version}/")
        written = {path for path in paths if EXPORTED_ROWS.fullmatch(path[name_start:])}
    return written | {checksums_path}


def _deletable_by_kind(unneeded: Iterable[str]) -> dict[str, list[str]]:
    """Group the unneeded files by kind, and leave out those of no kind that dj-assets writes."""
    # Lists of checksums go last, because after an interruption they still tell which files dj-assets wrote.
    in_order = sorted(unneeded, key=lambda path: (path.endswith(CHECKSUMS), path))
    garbage = {}
    for kind, pattern in DELETABLE_KINDS.items():
        paths = [path for path in in_order if pattern.fullmatch(path)]
        if paths:
            garbage[kind] = paths
    return garbage


def _input_bytes(plan: Plan, datasets: Iterable[str]) -> int:
    pipelines = build_pipelines(plan.recipe_file)
    size_by_location = {}  # A file that several datasets or rows read counts once.
    for name in datasets:
        if not plan.recipe.datasets[name].source:
            continue
        for file in plan.sources.files(name):
            size_by_location[file.folder.locate(file.entry.path)] = file.entry.size
        origin = origin_of(pipelines[name].route[0])
        for result in filter(None, plan.results(origin).values()):
            size_by_location.update(origin.referenced_files(plan.context(origin), result))
    return sum(size_by_location.values())
