"""Loads the images, audio and video that a row's fields name by path, or hold as base64."""

import base64
import binascii
import json
import os
import posixpath
import re
from typing import Any, NamedTuple

from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import SourceConfig
from dj_assets.rows.media import MAX_MEDIA_BYTES, media_kind_of, pack_parts
from dj_assets.stages.ingest.referenced_files import ReferencedFiles
from dj_resources.storage import is_url

BASE64 = re.compile("[A-Za-z0-9+/]{64,}=*")
"""A value is taken for base64 only from 64 characters on, since a shorter one may well be a path."""
INVALID_IN_PATH = re.compile("[\0\ud800-\udfff]")
"""NUL, and halves of surrogate pairs, which JSON can carry and a file name cannot."""
SIGNATURE_BYTES = 8192
"""How many bytes at the start of a file the library `filetype` needs to tell the file's type."""
NO_ROOM = -1
"""A limit in bytes that even an empty file is over. With it, a file is noted but not read."""


class BadMedia(Exception):
    """A row is set aside for its media. The message says why."""


class RowMedia(NamedTuple):
    media: bytes
    """The row's `_media`: all its files, packed into one value."""
    fields: str
    """The row's other fields as JSON, without any media that were embedded in them."""


class _MediaFile(NamedTuple):
    path: str
    content: bytes


def load_media(fields: str, file: SourceFile, source: SourceConfig, referenced_files: ReferencedFiles) -> RowMedia:
    """Load the media of one row. `fields` is its other fields as JSON, and `file` is the file that it is in."""
    try:
        row = json.loads(fields)
    except ValueError as error:
        raise BadMedia(f"its media cannot be looked up: {error}") from None
    media: list[_MediaFile] = []
    had_embedded_media = False
    for name in source.media_fields:
        for item in _media_items(row, name, file, source):
            path = item.get("path") if isinstance(item, dict) else item
            if isinstance(item, dict) and item.get("bytes"):  # Hugging Face's datasets keep the file in the row.
                media.append(_MediaFile(path or "", _decode_base64(item.pop("bytes"), name)))
                had_embedded_media = True
            elif path:
                if not isinstance(path, str):
                    raise BadMedia(f'"{name}" is not a path or a list of paths')
                room = MAX_MEDIA_BYTES - sum(len(earlier.content) for earlier in media)
                media.append(_MediaFile(path, _read_file(path, file, referenced_files, room)))
    return RowMedia(pack_parts(_name_parts(media)), json.dumps(row) if had_embedded_media else fields)


def _media_items(row: dict[str, Any], name: str, file: SourceFile, source: SourceConfig) -> list[Any]:
    """Return the items of a media field. Each should be a path, or an object with a `path` or `bytes`."""
    value = row[name] if name in row else _get_nested(row, name)
    if source.media and name in row and isinstance(value, str) and BASE64.fullmatch(value):
        value = {"bytes": value}  # This is what a Parquet column of bytes has become.
        row[name] = value
    items = value if isinstance(value, list) else [value]
    if source.media is not None:
        return items
    # Unless the recipe names the field, it may as well hold links or counts.
    return [item for item in items if isinstance(item, str) and media_kind_of(item) and not _is_web_link(item, file)]


def _get_nested(row: dict[str, Any], dotted_path: str) -> Any:
    value: Any = row
    for key in dotted_path.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _is_web_link(path: str, file: SourceFile) -> bool:
    """Return whether a path is a URL outside the source's own folder, which may itself be in a bucket."""
    return (is_url(path) or path.startswith("//")) and not path.startswith(file.folder.locate(""))


def _decode_base64(encoded: Any, field: str) -> bytes:
    try:
        return base64.b64decode(encoded, validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise BadMedia(f'the bytes in "{field}" are not base64') from None


def _read_file(path: str, file: SourceFile, referenced_files: ReferencedFiles, max_bytes: int) -> bytes:
    """Read a file that a row names. It has to be inside the media folder, since a row may come from anyone."""
    if INVALID_IN_PATH.search(path):
        raise BadMedia(f"{json.dumps(path)} cannot be the name of a file")
    folder, start = referenced_files.home(file)
    root = folder.locate("")
    is_outside = f'"{path}" is outside the source folder (see source.media_folder)'
    relative_path = _path_within(root, start, path.replace("\\", "/"))
    if relative_path is None:
        raise BadMedia(is_outside)
    if _escapes_by_symlink(root, relative_path):
        # This only notes the path, so that the rows are read again once a file takes the link's place.
        referenced_files.read(file, relative_path, NO_ROOM)
        raise BadMedia(is_outside)
    content = referenced_files.read(file, relative_path, max_bytes)
    if content is not None:
        return content
    if folder.size(relative_path) is None:
        raise BadMedia(f'there is no file "{path}"')
    raise BadMedia(f"its media are over {MAX_MEDIA_BYTES >> 30} GiB")


def _path_within(root: str, start: str, path: str) -> str | None:
    """Return a path relative to `root`, or None if it leads outside. A relative `path` begins at `root/start`."""
    if path.startswith(root):
        relative_path = posixpath.normpath(path.removeprefix(root))
    elif is_url(path):
        return None
    else:
        relative_path = posixpath.normpath(posixpath.join(start, path))
    if relative_path.startswith(("/", "../")) or relative_path == "..":
        return None
    return relative_path


def _escapes_by_symlink(root: str, relative_path: str) -> bool:
    if is_url(root):
        return False
    real_root = os.path.join(os.path.realpath(root), "")
    return not os.path.realpath(root + relative_path).startswith(real_root)


def _name_parts(media: list[_MediaFile]) -> dict[str, bytes]:
    """Name a row's files for its shard: `jpg` for a single file, and `0.jpg`, `1.png` and so on for several."""
    if len(media) == 1:
        return {_choose_extension(media[0]): media[0].content}
    return {f"{number}.{_choose_extension(file)}": file.content for number, file in enumerate(media)}


def _choose_extension(file: _MediaFile) -> str:
    """Return the path's extension, unless the content is another kind of media. Loaders decode by extension."""
    import filetype

    detected: str = filetype.guess_extension(file.content[:SIGNATURE_BYTES]) or ""
    kind_by_path = media_kind_of(file.path)
    kind_by_content = media_kind_of(detected)
    if kind_by_path and kind_by_content in (None, kind_by_path) and file.content:
        return file.path.rpartition(".")[2].lower()
    if not kind_by_content:
        raise BadMedia(f'"{file.path}" is no image, audio or video')
    return detected
