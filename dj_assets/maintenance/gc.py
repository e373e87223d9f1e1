"""What in the output folder is ours, and needed by no kept version and by no next run."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dj_assets.engine.output_store import TRIAL_FOLDER
from dj_assets.engine.plan import Plan
from dj_assets.engine.status import record_paths
from dj_assets.pipeline import build_pipelines
from dj_assets.store.history import read_history
from dj_assets.store.notes import read_note
from dj_assets.store.pointer import pointer_path, published_version
from dj_assets.store.records import result_of
from dj_resources.compute import read_ahead
from dj_resources.errors import UserError
from dj_resources.storage import Folder

HASH = "[0-9a-f]{32}"
VERSION = re.compile(r"\b(?:datasets|blends)/(\w+)/[0-9a-f]{16}\b")
RECORD = re.compile(rf"\.work/records/\w+/{HASH}\.json")
HASHES = re.compile(r"\.work/hashes/(\w+)/[\w-]+\.json")
CHECKSUMS = "checksums.json"
LARGE = re.compile(r"(jsonl|parquet|tsv)/\w+/\d{5,}\.\1|megatron/\w+\.(bin|idx)")
"""The files that a version gets before its list of checksums, and that no record names until it is finished."""
KINDS = {
    "records": RECORD,
    "versions": re.compile(f"{VERSION.pattern}/.*"),
    "shards": re.compile(rf"datasets/\w+/shards/{HASH}\.tar(\.idx)?"),
    "intermediate results": re.compile(rf"\.work/blobs/{HASH}(\.\w+)?|{HASHES.pattern}"),
    "trials": re.compile(rf"{re.escape(TRIAL_FOLDER)}/.*"),
    "unfinished files": re.compile(rf"\.work/tmp/({HASH}|tmp\w+)(-journal)?"),
}
"""In the order of deletion, so that a collection that is cut short leaves nothing that names a missing file."""


@dataclass
class GarbageReport:
    sizes: dict[str, int]
    """Of every file in the output."""
    kept: dict[str, str] = field(default_factory=dict)
    """Versions, each with why."""
    dropped: list[str] = field(default_factory=list)
    garbage: dict[str, list[str]] = field(default_factory=dict)
    """Paths, by kind."""
    strays: list[str] = field(default_factory=list)
    """The `<name>.yaml` files of names that the recipe does not have."""


def find_garbage(plan: Plan, keep: int) -> GarbageReport:
    folder = plan.store.output
    needed = set(
        record_paths(plan, [step for each in build_pipelines(plan.recipe_file).values() for step in each.steps])
    )
    found = GarbageReport({entry.path: entry.size for entry in folder.walk(lambda path: True)})
    versions: dict[str, list[str]] = defaultdict(list)
    for path in found.sizes:
        if inside := VERSION.match(path):
            versions[inside[0]].append(path)
    recipe, published = plan.recipe, sorted(_published_names(folder, found.sizes))
    found.kept = _kept(plan, published, found.sizes, versions, keep)
    found.strays = [pointer_path(name) for name in published if name not in {*recipe.datasets, *recipe.blends}]
    # Another recipe may share the output, and this one may have been edited since it ran.
    names = {*recipe.datasets, *published}
    needed |= {path for note in map(plan.publications.last_note, names) if note for path in note.get("records", ())}
    needed |= {path for path in found.sizes if (note := HASHES.fullmatch(path)) and note[1] in names}
    for version, paths in versions.items():
        if version in found.kept:
            needed |= {*paths, *_shards_of(folder, version)}
    records = [path for path in found.sizes if RECORD.fullmatch(path)]
    files = dict(zip(records, read_ahead(lambda path: _files_of(folder, path), records, folder.lookups), strict=True))
    needed |= {file for path in records if path in needed for file in files[path]}
    # A record whose files all stay costs nothing, and may save work.
    needed |= {path for path in records if files[path] and files[path] <= needed}
    recorded = {file for own in files.values() for file in own}
    for version in versions.keys() - found.kept.keys():
        needed |= set(versions[version]) - recorded - _own_files(folder, version, versions[version])
    found.dropped = sorted(version for version, paths in versions.items() if not needed.issuperset(paths))
    spare = sorted(found.sizes.keys() - needed, key=lambda path: (path.endswith(CHECKSUMS), path))
    found.garbage = {kind: own for kind, form in KINDS.items() if (own := list(filter(form.fullmatch, spare)))}
    return found


def _published_names(folder: Folder, paths: Iterable[str]) -> Iterator[str]:
    names = (path.removesuffix(".yaml") for path in paths if re.fullmatch(r"\w+\.yaml", path))
    return (name for name in names if published_version(folder, name))


def _kept(
    plan: Plan, names: list[str], paths: Iterable[str], versions: dict[str, list[str]], keep: int
) -> dict[str, str]:
    folder, kept = plan.store.output, dict[str, str]()
    for name in names:
        kept.setdefault(str(published_version(folder, name)), pointer_path(name))
    mentions = {path: folder.read(path) or b"" for path in paths if re.fullmatch(r"[^/]+\.ya?ml", path)}
    for place, text in (*sorted(mentions.items()), ("the recipe", plan.recipe.model_dump_json().encode())):
        for named in VERSION.finditer(text.decode(errors="replace")):
            kept.setdefault(named[0], place)
    whole = {version for version, own in versions.items() if _is_whole(version, own)}
    for name in names:
        known = [version for version in read_history(folder, name).versions if version in whole]
        # One that the history lacks, having been copied here without it, counts as older than the rest.
        others = sorted(version for version in whole if version.split("/")[1] == name and version not in known)
        for version in [*others, *known][::-1][:keep]:
            kept.setdefault(version, f"one of the last {keep}")
    by_hash, waiting = {posixpath.basename(version): version for version in versions}, list(kept)
    while waiting:
        version = waiting.pop()
        for member in filter(None, map(by_hash.get, _hashes_in(folder, version, versions.get(version, [])))):
            if member not in kept:
                kept[member] = version
                waiting.append(member)
    return {version: kept[version] for version in sorted(kept) if version in versions}


def _is_whole(version: str, paths: list[str]) -> bool:
    """Not what a killed run began, nor a folder in which a collection left only someone else's files."""
    section, name, _ = version.split("/")
    marks = {f"{name}.yaml"} if section == "blends" else {"counts.json", ".nv-meta/.info.json"}
    return any(f"{version}/{mark}" in paths for mark in marks)


def _hashes_in(folder: Folder, version: str, paths: list[str]) -> Iterator[str]:
    """A blend reaches a version by a relative or an absolute path, or names it and reads its shards through a view."""
    for path in paths if version.startswith("blends/") else ():
        if path.endswith((".yaml", ".json")):
            yield from re.findall(r"/([0-9a-f]{16})\b", (folder.read(path) or b"").decode(errors="replace"))


def _own_files(folder: Folder, version: str, paths: list[str]) -> set[str]:
    if listed := read_note(folder, f"{version}/{CHECKSUMS}"):
        return {f"{version}/{name}" for name in (CHECKSUMS, *listed.get("files", ()))}
    return {f"{version}/{CHECKSUMS}", *(path for path in paths if LARGE.fullmatch(path, len(version) + 1))}


def _shards_of(folder: Folder, version: str) -> Iterator[str]:
    if version.startswith("datasets/"):
        try:
            listed = json.loads(folder.read(info := f"{version}/.nv-meta/.info.json") or b"")["shard_counts"]
        except (ValueError, KeyError, TypeError):
            message = "cannot be read, so the shards that its version needs are unknown. Run, or delete that version."
            raise UserError(f"{folder.locate(info)} {message}") from None
        yield from (posixpath.normpath(f"{version}/{shard}{end}") for shard in listed for end in ("", ".idx"))


def _files_of(folder: Folder, record: str) -> set[str]:
    note = read_note(folder, record)
    return {blob.path for blob in result_of(note).blobs()} if note else set()
