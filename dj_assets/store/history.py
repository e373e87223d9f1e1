"""The order in which a name's versions were published, which says which are old."""

from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder


def history(folder: Folder, name: str) -> list[str]:
    """The oldest first."""
    versions: list[str] = (read_note(folder, f".history/{name}.json") or {}).get("versions", [])
    return versions


def add_to_history(folder: Folder, name: str, version: str) -> None:
    if (before := history(folder, name))[-1:] != [version]:
        write_note(
            folder, f".history/{name}.json", {"versions": [*(each for each in before if each != version), version]}
        )
