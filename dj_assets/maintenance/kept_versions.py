"""Decides which versions garbage collection keeps, and why.

A version is a folder such as `datasets/web/0123456789abcdef`. It is kept for the first of these reasons that applies:

1. It is published: the pointer `<name>.yaml` names it.
2. Another YAML file at the top of the output mentions it, as a copy made by `dj-assets pin` does, or the recipe does.
3. It is one of the latest versions of a published dataset or blend.
4. A kept version of a blend, which is a mixture of datasets, reads it.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dj_assets.engine.plan import Plan
from dj_assets.maintenance.output_files import VERSION_FOLDER
from dj_assets.store.history import read_history
from dj_assets.store.pointer import pointer_path, published_version
from dj_resources.storage import Folder

POINTER = re.compile(r"(?P<name>\w+)\.yaml")
TOP_LEVEL_YAML = re.compile(r"[^/]+\.ya?ml")
VERSION_HASH_IN_PATH = re.compile(r"/([0-9a-f]{16})\b")

VersionFiles = Mapping[str, Sequence[str]]
"""The paths of the files in each version's folder."""


def find_published_names(output: Folder, paths: Iterable[str]) -> list[str]:
    """Return the sorted names of the datasets and blends that have a pointer, whichever recipe published them."""
    names = []
    for path in paths:
        match = POINTER.fullmatch(path)
        if match and published_version(output, match["name"]):
            names.append(match["name"])
    return sorted(names)


def find_kept_versions(
    plan: Plan, paths: Iterable[str], version_files: VersionFiles, published_names: Sequence[str], keep_latest: int
) -> dict[str, str]:
    """Return each version that stays, in sorted order, with the reason. `paths` are all the files in the output."""
    output = plan.store.output
    reasons: dict[str, str] = {}
    for name in published_names:
        if version := published_version(output, name):
            reasons.setdefault(version, pointer_path(name))

    for place, text in _texts_that_may_mention_versions(plan, paths):
        for version in VERSION_FOLDER.findall(text):
            reasons.setdefault(version, place)

    complete_versions = {version for version, files in version_files.items() if _is_complete(version, files)}
    for name in published_names:
        for version in _newest_first(output, name, complete_versions)[:keep_latest]:
            reasons.setdefault(version, f"one of the last {keep_latest}")

    _add_members_of_blends(output, version_files, reasons)
    return {version: reasons[version] for version in sorted(reasons) if version in version_files}


def _texts_that_may_mention_versions(plan: Plan, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each YAML file at the top of the output, and then of the recipe."""
    for path in sorted(filter(TOP_LEVEL_YAML.fullmatch, paths)):
        yield path, _read_text(plan.store.output, path)
    yield "the recipe", plan.recipe.model_dump_json()


def _is_complete(version: str, files: Sequence[str]) -> bool:
    """Return False for what a killed run began, and for a folder in which gc left only the user's files."""
    section, name, _ = version.split("/")
    telltale_files = [f"{name}.yaml"] if section == "blends" else ["counts.json", ".nv-meta/.info.json"]
    return any(f"{version}/{file_name}" in files for file_name in telltale_files)


def _newest_first(output: Folder, name: str, versions: set[str]) -> list[str]:
    """Return those of the versions that belong to one dataset or blend, starting with the last to be published."""
    in_history = [version for version in read_history(output, name).versions if version in versions]
    # A version that was copied here without the history counts as older than the rest.
    not_in_history = sorted(version for version in versions.difference(in_history) if version.split("/")[1] == name)
    oldest_first = not_in_history + in_history
    return oldest_first[::-1]


def _add_members_of_blends(output: Folder, version_files: VersionFiles, reasons: dict[str, str]) -> None:
    """Add to `reasons` each version that a kept blend reads, directly or not. The reason is that blend's version."""
    version_by_hash = {posixpath.basename(version): version for version in version_files}
    unvisited = list(reasons)
    while unvisited:
        version = unvisited.pop()
        if not version.startswith("blends/"):
            continue
        for version_hash in _version_hashes_in(output, version_files.get(version, [])):
            member = version_by_hash.get(version_hash)
            if member and member not in reasons:
                reasons[member] = version
                unvisited.append(member)


def _version_hashes_in(output: Folder, blend_files: Sequence[str]) -> Iterator[str]:
    """Yield everything in a blend's YAML and JSON files that looks like the last part of a version's path.

    Only that part is looked for, because a blend may reach a version by a relative path, by an absolute one, or
    through a view, a dataset folder of the blend's own that lists the version's shards.
    """
    for path in blend_files:
        if path.endswith((".yaml", ".json")):
            yield from VERSION_HASH_IN_PATH.findall(_read_text(output, path))


def _read_text(output: Folder, path: str) -> str:
    return output.read_required(path).decode(errors="replace")
