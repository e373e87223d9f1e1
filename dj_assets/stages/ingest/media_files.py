"""Reads a media file that a row names by its path. It has to be inside the media folder, as a row may be anyone's."""

import json
import os
import posixpath
import re
from collections.abc import Callable

from dj_assets.io.source_file import SourceFile
from dj_assets.rows.media import MAX_MEDIA_BYTES
from dj_assets.stages.ingest.referenced_files import ReferencedFiles, UnreadableFile
from dj_resources.storage import is_url

INVALID_IN_PATH = re.compile("\0|^.{2048}", re.DOTALL)
"""Matches a NUL, and a path that is longer than file systems allow."""
MAX_NAME_BYTES = 255
MAX_PATH_CHARS_SHOWN = 80
NO_ROOM = -1
"""A limit in bytes that even an empty file is over. With it, a file is noted but not read."""


class BadMedia(Exception):
    """A row's media cannot be used. The message says why."""


def is_link(path: str, file: SourceFile) -> bool:
    """Return whether a path is a URL outside the source's own folder, which may itself be in a bucket."""
    is_web_address = (is_url(path) and not path.startswith("file://")) or path.startswith("//")
    return is_web_address and not path.startswith(file.folder.locate(""))


def read_media_file(path: str, file: SourceFile, referenced_files: ReferencedFiles, max_bytes: int) -> bytes:
    """Return the content of the file at a path that a row of `file` has, or raise `BadMedia`."""
    if INVALID_IN_PATH.search(path) or any(len(name.encode()) > MAX_NAME_BYTES for name in path.split("/")):
        raise BadMedia(f"{json.dumps(path[:MAX_PATH_CHARS_SHOWN])} cannot be the name of a file")
    folder, start = referenced_files.home(file)
    root = folder.locate("")
    is_outside = f'"{path}" is outside the source folder (see source.media_folder)'
    relative_path = _path_within(root, start, path.removeprefix("file://").replace("\\", "/"))
    if relative_path is None:
        raise BadMedia(is_outside)
    if _escapes_by_symlink(root, relative_path, referenced_files.real_folder):
        # This only notes the path, so that the rows are read again once a file takes the link's place.
        referenced_files.read(file, relative_path, NO_ROOM)
        raise BadMedia(is_outside)
    try:
        content = referenced_files.read(file, relative_path, max_bytes)
    except UnreadableFile as error:
        raise BadMedia(str(error)) from None
    if content is not None:
        return content
    if not referenced_files.exists(file, relative_path):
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


def _escapes_by_symlink(root: str, relative_path: str, real_folder: Callable[[str], str]) -> bool:
    if is_url(root):
        return False
    path = root + relative_path
    folder, name = os.path.split(path)
    real_path = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
    return not real_path.startswith(os.path.join(real_folder(root), ""))
