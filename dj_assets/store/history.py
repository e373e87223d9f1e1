"""The order in which the versions of a dataset or a blend were published.

A *version* is one complete, unchanging state of a dataset or of a blend, which is a mixture of datasets. Garbage
collection reads the history to tell which versions are old. A slow run reads it to notice that another run has
published in the meantime. It is kept in *notes*, small JSON files in the output folder.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder


class History(NamedTuple):
    versions: list[str]
    """The folders of the published versions, relative to the output, oldest first. A version that was published again
    appears only at its latest place."""
    changes: int
    """A count that goes up whenever a run publishes, or finds the published version current while another run is at
    work."""
    newest: Mapping[str, int]
    """Maps each dataset that the published version has source files from to when the newest of those was written, in
    nanoseconds by the storage's clock."""


def read_history(folder: Folder, name: str) -> History:
    versions_note = read_note(folder, _versions_path(name)) or {}
    latest_note = read_note(folder, _latest_path(name)) or {}
    return History(versions_note.get("versions", []), latest_note.get("changes", 0), latest_note.get("newest", {}))


def add_to_history(folder: Folder, name: str, version: str | None, newest: Mapping[str, int]) -> None:
    """Record that `version` is the published one of the dataset or blend `name`. `newest` is as in `History`.

    A dataset without shards has no version, and only the change is counted.
    """
    history = read_history(folder, name)
    write_note(folder, _latest_path(name), {"changes": history.changes + 1, "newest": newest})
    if version and history.versions[-1:] != [version]:
        others = [earlier for earlier in history.versions if earlier != version]
        write_note(folder, _versions_path(name), {"versions": [*others, version]})


def _versions_path(name: str) -> str:
    return f".history/{name}.json"


def _latest_path(name: str) -> str:
    """Return a path among the working files, since this note can differ between two outputs with the same data."""
    return f".work/latest/{name}.json"
