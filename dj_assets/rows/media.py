"""Encodes a row's images, audio, video and other attachments as the column `_media`.

Each attachment is a *part* of the row's sample, and is named by its extension in the shard, such as `jpg` or `1.png`.
A value of `_media` is one line of JSON with each part's name and size in bytes, and then the parts end to end. It is
empty for a row without any.
"""

import json
from collections.abc import Collection, Mapping

EXTENSIONS_BY_KIND = {
    "image": ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm", "avif"),
    "audio": ("wav", "flac", "mp3", "ogg", "opus", "m4a", "aac"),
    "video": ("mp4", "avi", "mov", "webm", "mkv", "flv", "m4v", "mpg"),
}
"""The file extensions of each kind of media."""
_KIND_BY_EXTENSION = {extension: kind for kind in EXTENSIONS_BY_KIND for extension in EXTENSIONS_BY_KIND[kind]}

MAX_MEDIA_BYTES = 1 << 30
"""The most bytes that the parts of one row may take together."""


def media_kind_of(name: str) -> str | None:
    """Return "image", "audio" or "video" for the name of a file or of a part, or None if it is none of these."""
    extension = name.rpartition(".")[2]
    return _KIND_BY_EXTENSION.get(extension.lower())


def sample_form(part_names: Collection[str], has_text: bool, is_chat: bool) -> str:
    """Return what a sample with these parts is, such as "caption" or "video chat".

    That decides the class as which Energon, the data loader, yields it. A part named `cls` is a class label.
    """
    kinds = [kind for kind in map(media_kind_of, part_names) if kind]
    if kinds == ["image"]:
        if is_chat:
            return "image chat"
        if has_text:
            return "caption"
        return "class" if "cls" in part_names else "image"
    if kinds == ["video"]:
        return "video chat" if is_chat else "video"
    return "mixed" if kinds else "text"


def pack_parts(parts: Mapping[str, bytes]) -> bytes:
    """Return the value of `_media` for these parts, which are given by name."""
    if not parts:
        return b""
    header = json.dumps({name: len(content) for name, content in parts.items()})
    return b"".join([header.encode(), b"\n", *parts.values()])


def unpack_parts(packed: bytes) -> dict[str, memoryview]:
    """Return the parts in a value of `_media` by name, without copying them."""
    if not packed:
        return {}
    start = packed.index(b"\n") + 1
    sizes = json.loads(packed[:start])
    parts = {}
    for name, size in sizes.items():
        parts[name] = memoryview(packed)[start : start + size]
        start += size
    return parts
