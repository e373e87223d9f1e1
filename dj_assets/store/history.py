"""The order in which a name's versions were published, which says which are old and lets a slow run see a newer one."""

from collections.abc import Mapping
from typing import NamedTuple

from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder


class History(NamedTuple):
    versions: list[str]
    """The oldest first, each once."""
    changes: int
    """Goes up whenever a run publishes, or finds the published version current while another run is at work."""
    newest: Mapping[str, int]
    """By dataset, when the newest source file of the published version was written."""


def read_history(folder: Folder, name: str) -> History:
    versions = (read_note(folder, _versions_path(name)) or {}).get("versions", [])
    latest = read_note(folder, _latest_path(name)) or {}
    return History(versions, latest.get("changes", 0), latest.get("newest", {}))


def add_to_history(folder: Folder, name: str, version: str, newest: Mapping[str, int]) -> None:
    history = read_history(folder, name)
    write_note(folder, _latest_path(name), {"changes": history.changes + 1, "newest": newest})
    if history.versions[-1:] != [version]:
        others = [each for each in history.versions if each != version]
        write_note(folder, _versions_path(name), {"versions": [*others, version]})


def _versions_path(name: str) -> str:
    return f".history/{name}.json"


def _latest_path(name: str) -> str:
    """Among the working files, since it differs between two outputs of the same data."""
    return f".work/latest/{name}.json"
