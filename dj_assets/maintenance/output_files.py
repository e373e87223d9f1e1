"""Recognizes, by their paths, the files that dj-assets writes in an output folder.

A version is a folder such as `datasets/web/0123456789abcdef` that holds one publication of a dataset or blend. A
record is the JSON file that describes one result of a step, and names the files that belong to that result.
"""

import re
from collections.abc import Iterable

from dj_assets.engine.output_store import TRIAL_FOLDER
from dj_assets.store.manifests import MANIFESTS

HASH = "[0-9a-f]{32}"
VERSION_FOLDER = re.compile(r"\b(?:datasets|blends)/\w+/[0-9a-f]{16}\b")
RECORD = re.compile(rf"\.work/records/\w+/{HASH}\.json")
SOURCE_HASHES_FOLDER = ".work/hashes"
SOURCE_HASHES = re.compile(rf"{re.escape(SOURCE_HASHES_FOLDER)}/(?P<dataset>\w+)/[\w-]+\.json")
"""A file in which a dataset remembers the hashes of its source files."""
MANIFEST = re.compile(rf"{re.escape(MANIFESTS)}/(?P<name>\w+)/\w+/\w+\.json")

DELETABLE_KINDS = {
    "records": re.compile(f"{RECORD.pattern}|{MANIFEST.pattern}"),
    "versions": re.compile(f"{VERSION_FOLDER.pattern}/.*"),
    "shards": re.compile(rf"datasets/\w+/shards/{HASH}\.tar(\.idx)?"),
    "intermediate results": re.compile(rf"\.work/blobs/{HASH}(\.\w+)?|{SOURCE_HASHES.pattern}"),
    # A trial is a run with --limit.
    "trials": re.compile(rf"{re.escape(TRIAL_FOLDER)}/.*"),
    "unfinished files": re.compile(rf"\.work/tmp/({HASH}|tmp\w+)(-journal)?"),
}
"""The only files that garbage collection may delete, under the names that it reports.

They are deleted in this order, so that a collection that is cut short leaves nothing that names a missing file.
"""


def group_by_version(paths: Iterable[str]) -> dict[str, list[str]]:
    """Map each version's folder to the paths that lie in it."""
    version_files: dict[str, list[str]] = {}
    for path in paths:
        if match := VERSION_FOLDER.match(path):
            version_files.setdefault(match[0], []).append(path)
    return version_files
