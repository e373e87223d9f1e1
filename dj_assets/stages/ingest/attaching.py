"""Reads the images, audio and video that rows name."""

import base64
import binascii
import json
import os
import posixpath
import re
from typing import Any

from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import SourceConfig
from dj_assets.rows.media import MAX_BYTES, kind_of, pack_parts
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_resources.storage import is_url

BASE64 = re.compile("[A-Za-z0-9+/]{64,}=*")


class Unattachable(Exception):
    """The message says why a row is set aside."""


def attach(fields: str, file: SourceFile, source: SourceConfig, named: ReferencedFiles) -> tuple[bytes, str]:
    """The row's `_media`, and its fields, less any media that were in them as bytes."""
    try:
        row, found, is_changed = json.loads(fields), list[tuple[str, bytes]](), False
    except ValueError as error:
        raise Unattachable(f"its media cannot be looked up: {error}") from None
    for name in source.media_fields:
        value = row.get(name) if name in row else _nested(row, name.split("."))
        if source.media and name in row and isinstance(value, str) and BASE64.fullmatch(value):  # A column of bytes.
            row[name] = value = {"bytes": value}
        for item in value if isinstance(value, list) else [value]:
            if source.media is None and not (isinstance(item, str) and kind_of(item) and not _is_link(item, file)):
                continue  # Unless the recipe names the field, it may as well hold links or counts.
            if isinstance(item, dict) and item.get("bytes"):
                found.append((item.get("path") or "", _embedded(item.pop("bytes"), name)))
                is_changed = True
            elif path := item.get("path") if isinstance(item, dict) else item:
                if not isinstance(path, str):
                    raise Unattachable(f'"{name}" is not a path or a list of paths')
                found.append((path, _read(path, file, named, MAX_BYTES - sum(len(data) for _, data in found))))
    numbers = [f"{number}." for number in range(len(found))] if len(found) > 1 else [""]
    parts = {number + _ending(path, data): data for number, (path, data) in zip(numbers, found, strict=False)}
    return pack_parts(parts), json.dumps(row) if is_changed else fields


def _nested(value: Any, path: list[str]) -> Any:
    return value if not path else _nested(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def _is_link(path: str, file: SourceFile) -> bool:
    return (is_url(path) or path.startswith("//")) and not path.startswith(file.folder.locate(""))


def _embedded(encoded: Any, name: str) -> bytes:
    """Hugging Face's datasets keep the file in the row. Parquet's bytes have become base64."""
    try:
        return base64.b64decode(encoded, validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise Unattachable(f'the bytes in "{name}" are not base64') from None


def _read(path: str, file: SourceFile, named: ReferencedFiles, room: int) -> bytes:
    folder, start = named.home(file)
    root, given = folder.locate(""), path.replace("\\", "/")
    inside = posixpath.normpath(given.removeprefix(root) if given.startswith(root) else posixpath.join(start, given))
    if not path.isprintable() and ("\0" in path or not path.encode(errors="ignore").decode() == path):
        raise Unattachable(f"{json.dumps(path)} cannot be the name of a file")
    is_outside = is_url(given) and not given.startswith(root)
    outside = Unattachable(f'"{path}" is outside the source folder (see source.media_folder)')
    if is_outside or inside.startswith(("/", "../")) or inside == "..":
        raise outside
    if _is_linked_out(root, inside):
        named.read(file, inside, max_bytes=-1)  # Only noted, since a file may take the link's place.
        raise outside
    if (data := named.read(file, inside, room)) is None:
        size = folder.size(inside)
        raise Unattachable(
            f'there is no file "{path}"' if size is None else f"its media are over {MAX_BYTES >> 30} GiB"
        )
    return data


def _is_linked_out(root: str, inside: str) -> bool:
    return not is_url(root) and not os.path.realpath(root + inside).startswith(os.path.join(os.path.realpath(root), ""))


def _ending(path: str, data: bytes) -> str:
    """Loaders choose a decoder by it, so the content has the last word on what kind of thing this is."""
    import filetype

    guessed = filetype.guess_extension(data[:8192]) or ""
    if kind_of(path) and kind_of(guessed) in (None, kind_of(path)) and data:
        return path.rpartition(".")[2].lower()
    if not kind_of(guessed):
        raise Unattachable(f'"{path}" is no image, audio or video')
    return guessed
