"""Reads and writes *notes*: the JSON files that dj-assets keeps for itself in the output folder, which is its store.

Each note starts with a checksum of the rest, and has the number of the store's format under `format`.
"""

import json
import re
from typing import Any

from dj_assets.store.hashing import canonical_json, hash_bytes
from dj_resources.errors import UserError
from dj_resources.storage import Folder

FORMAT = 1
"""The format of the store that this release writes. Published files have it too."""
FORMAT_WITH_OVERLAYS = 2
"""The format of a record whose table has overlays, which a release that knows only format 1 cannot read."""
FORMAT_WITH_BUNDLES = 3
"""The format of a record whose tables share files."""
NEWEST_FORMAT = FORMAT_WITH_BUNDLES
"""The highest that this release reads. Give a higher number to anything new that an older release would misread."""
FORMAT_NOTE = ".format.json"
"""The path of the note that has the format of the store as a whole."""
CHECKSUM = re.compile(rb'\{"check":"([0-9a-f]{32})",')


def read_note(folder: Folder, path: str) -> dict[str, Any] | None:
    """Return a note, or None if it is missing or damaged, so that the caller can make it again."""
    try:
        note = json.loads(read_note_bytes(folder, path))
    except ValueError:
        return None
    if not isinstance(note, dict) or "format" not in note:
        return None
    return check_format(note, folder.locate(path))


def read_note_bytes(folder: Folder, path: str) -> bytes:
    """Return a note's JSON. If it is missing or fails its checksum, return no bytes, which no parser accepts."""
    data = folder.read(path) or b""
    checksum = CHECKSUM.match(data)
    if checksum and checksum[1].decode() != hash_bytes(data[checksum.end() :]):
        return b""
    return data


def write_note(folder: Folder, path: str, note: dict[str, Any]) -> None:
    after_opening_brace = canonical_json({"format": FORMAT, **note}).removeprefix(b"{")
    folder.write(path, b'{"check":"%s",%s' % (hash_bytes(after_opening_brace).encode(), after_opening_brace))


def check_format(note: dict[str, Any], place: str) -> dict[str, Any]:
    """Return the note, or raise UserError if a newer release wrote it. `place` names its file in the message."""
    if note.get("format", FORMAT) > NEWEST_FORMAT:
        raise UserError(f"{place} has format {note['format']}, from a newer release. Upgrade dj-assets.")
    return note
