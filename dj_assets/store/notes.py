"""The store's JSON files. Each says its format, and starts with a checksum of the rest."""

import json
import re
from typing import Any

from dj_assets.store.hashing import canonical, hash_bytes
from dj_resources.errors import UserError
from dj_resources.storage import Folder

FORMAT = 1
FORMAT_NOTE = ".format.json"
CHECK = re.compile(rb'\{"check":"([0-9a-f]{32})",')


def read_note(folder: Folder, path: str) -> dict[str, Any] | None:
    """One that is damaged counts as absent, and is made again."""
    data = folder.read(path) or b""
    if (check := CHECK.match(data)) and check[1].decode() != hash_bytes(data[check.end() :]):
        return None
    try:
        note = json.loads(data)
    except ValueError:
        return None
    return check_format(note, folder.locate(path)) if isinstance(note, dict) and "format" in note else None


def write_note(folder: Folder, path: str, note: dict[str, Any]) -> None:
    rest = canonical({"format": FORMAT, **note})[1:]
    folder.write(path, b'{"check":"%s",%s' % (hash_bytes(rest).encode(), rest))


def check_format(note: dict[str, Any], place: str) -> dict[str, Any]:
    if note.get("format", FORMAT) > FORMAT:
        raise UserError(f"{place} has format {note['format']}, from a newer release. Upgrade dj-assets.")
    return note
