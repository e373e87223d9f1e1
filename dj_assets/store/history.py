"""The order in which a name's versions were published, which says which are old."""

from typing import NamedTuple

from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder


class History(NamedTuple):
    versions: list[str]
    """The oldest first, each once."""
    changes: int
    """How often the published version has changed. It tells a return to an earlier version from no change."""


def read_history(folder: Folder, name: str) -> History:
    note = read_note(folder, _path(name)) or {}
    return History(note.get("versions", []), note.get("changes", 0))


def add_to_history(folder: Folder, name: str, version: str) -> None:
    history = read_history(folder, name)
    if history.versions[-1:] != [version]:
        others = [each for each in history.versions if each != version]
        write_note(folder, _path(name), History([*others, version], history.changes + 1)._asdict())


def _path(name: str) -> str:
    return f".history/{name}.json"
