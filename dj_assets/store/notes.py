"""Reads and writes notes: the store's JSON files. Each starts with a checksum of the rest, and says its format."""

import json
import re
from typing import Any

from dj_assets.store.hashing import canonical_json, hash_bytes
from dj_resources.errors import UserError
from dj_resources.storage import Folder

FORMAT = 1
"""The format of the store that this release writes. A change that an older one would misread has to raise it."""
FORMAT_NOTE = ".format.json"
CHECKSUM = re.compile(rb'\{"check":"([0-9a-f]{32})",')


def read_note(folder: Folder, path: str) -> dict[str, Any] | None:
    """Return a note, or None if it is missing or damaged, in which case it is made again."""
    data = folder.read(path) or b""
    checksum = CHECKSUM.match(data)
    if checksum and checksum[1].decode() != hash_bytes(data[checksum.end() :]):
        return None
    try:
        note = json.loads(data)
    except ValueError:
        return None
    if not isinstance(note, dict) or "format" not in note:
        return None
    return check_format(note, folder.locate(path))


def write_note(folder: Folder, path: str, note: dict[str, Any]) -> None:
    members = canonical_json({"format": FORMAT, **note}).removeprefix(b"{")
    folder.write(path, b'{"check":"%s",%s' % (hash_bytes(members).encode(), members))


def check_format(note: dict[str, Any], place: str) -> dict[str, Any]:
    """Return the note, or raise UserError if a newer release wrote it. `place` names its file in the message."""
    if note.get("format", FORMAT) > FORMAT:
        raise UserError(f"{place} has format {note['format']}, from a newer release. Upgrade dj-assets.")
    return note
