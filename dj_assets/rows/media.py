"""A sample's images, audio, video and other parts, as the column `_media` holds them.

That is one line of JSON with each part's name and size, and then the parts end to end.
"""

import json
from collections.abc import Collection, Mapping

ENDINGS = {
    "image": "jpg jpeg png webp gif bmp tif tiff ppm pgm pbm avif",
    "audio": "wav flac mp3 ogg opus m4a aac",
    "video": "mp4 avi mov webm mkv flv m4v mpg",
}
KINDS = {ending: kind for kind, endings in ENDINGS.items() for ending in endings.split()}
MAX_BYTES = 1 << 30
"""Of one sample."""


def kind_of(name: str) -> str | None:
    """For the name of a file or of a part."""
    return KINDS.get(name.rpartition(".")[2].lower())


def form_of(parts: Collection[str], has_text: bool, is_chat: bool) -> str:
    """What kind of sample this is, which decides its type in Energon."""
    kinds = list(filter(None, map(kind_of, parts)))
    if kinds == ["image"]:
        return "image chat" if is_chat else "caption" if has_text else "class" if "cls" in parts else "image"
    if kinds == ["video"]:
        return "video chat" if is_chat else "video"
    return "mixed" if kinds else "text"


def pack_parts(parts: Mapping[str, bytes]) -> bytes:
    sizes = json.dumps({name: len(data) for name, data in parts.items()})
    return b"".join([sizes.encode(), b"\n", *parts.values()]) if parts else b""


def unpack_parts(packed: bytes) -> dict[str, memoryview]:
    start, parts = packed.find(b"\n") + 1, {}
    for name, size in json.loads(packed[:start] or b"{}").items():
        parts[name] = memoryview(packed)[start : (start := start + size)]
    return parts
