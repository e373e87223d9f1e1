"""Reads and writes manifests, through which all the results of one partition of a step are loaded at once.

A *record* is the small file that describes one result, and is named by the result's *fingerprint*. A *manifest* repeats
many records in one file. It is only a cache: it is looked up by fingerprint too, so an outdated one is never wrong, and
what it lacks is read from the records.
"""

from dataclasses import dataclass, field

import msgspec

from dj_assets.store.hashing import hash_name
from dj_assets.store.notes import NEWEST_FORMAT, read_note_bytes, write_note
from dj_assets.store.records import Result, record_of
from dj_resources.storage import Folder

MANIFESTS = ".work/manifests"


@dataclass
class Manifest:
    results: dict[str, Result] = field(default_factory=dict)
    """The results by their fingerprints."""
    stamps: dict[str, str] = field(default_factory=dict)
    """The stamp of every file of those results, by its path."""
    format: int = NEWEST_FORMAT


def manifest_path(name: str, stage: str, partition: int | str) -> str:
    """Return the path of the manifest of a numbered or named partition, in a step of this dataset or blend."""
    file_name = partition if isinstance(partition, int) else f"{hash_name(partition):016x}"
    return f"{MANIFESTS}/{name}/{stage}/{file_name}.json"


def merge_note_path(name: str, stage: str) -> str:
    """Return the path of the note that stands in for the manifest of a step without partitions."""
    return f"{MANIFESTS}/{name}/{stage}/merge.json"


def read_manifest(folder: Folder, path: str) -> Manifest:
    """Return a manifest. It is empty if the file is missing, damaged or from a newer release."""
    try:
        # This makes the results several times as fast as `json` and `result_of` do.
        manifest = msgspec.json.decode(read_note_bytes(folder, path), type=Manifest)
    except msgspec.DecodeError:  # So it is, too, for facts that only `json` reads, such as NaN.
        return Manifest()
    return manifest if manifest.format <= NEWEST_FORMAT else Manifest()


def write_manifest(folder: Folder, path: str, manifest: Manifest) -> None:
    records = {fingerprint: record_of(result) for fingerprint, result in manifest.results.items()}
    write_note(folder, path, {"format": manifest.format, "results": records, "stamps": manifest.stamps})
