"""The order in which the versions of a dataset or a blend were published.

Garbage collection reads it to tell which versions are old, and a slow run to notice that another has published since.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder


class History(NamedTuple):
    versions: list[str]
    """The published versions, oldest first. One that was published again appears only at its latest place."""
    changes: int
    """A count that goes up whenever a run publishes, or finds the published version current while another run is at
    work."""
    newest: Mapping[str, int]
    """For each source dataset, when the newest source file of the published version was written."""


def read_history(folder: Folder, name: str) -> History:
    versions_note = read_note(folder, _versions_path(name)) or {}
    latest_note = read_note(folder, _latest_path(name)) or {}
    return History(versions_note.get("versions", []), latest_note.get("changes", 0), latest_note.get("newest", {}))


def add_to_history(folder: Folder, name: str, version: str, newest: Mapping[str, int]) -> None:
    """Note that `version` is the published one."""
    history = read_history(folder, name)
    write_note(folder, _latest_path(name), {"changes": history.changes + 1, "newest": newest})
    if history.versions[-1:] != [version]:
        others = [earlier for earlier in history.versions if earlier != version]
        write_note(folder, _versions_path(name), {"versions": [*others, version]})


def _versions_path(name: str) -> str:
    return f".history/{name}.json"


def _latest_path(name: str) -> str:
    """Return a path among the working files, since this note differs between two outputs of the same data."""
    return f".work/latest/{name}.json"
