"""Tells from a file's first bytes whether it is an image, audio or video. Nothing is decoded."""

import re

from dj_assets.rows.media import media_kind_of

SIGNATURE_BYTES = 8192
"""How many bytes at the start of a file the library `filetype` needs to tell the file's type."""
NETPBM_START = re.compile(rb"P[1-7]\s")
"""Matches the formats PBM, PGM and PPM, which may be written as text and which `filetype` does not know."""
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")


def detect_media_extension(content: bytes) -> str | None:
    """Return the usual extension for this content, or None if it is not known to be media."""
    import filetype

    extension: str = filetype.guess_extension(content[:SIGNATURE_BYTES]) or ""
    if extension == "apng":
        return "png"
    return extension if media_kind_of(extension) else None


def describe_impostor(content: bytes) -> str | None:
    """Return what a file with the name of media is instead, such as "a web page", or None if it may well be media.

    A failed download usually leaves a text, or nothing.
    """
    head = content[:SIGNATURE_BYTES]
    if not head:
        return "empty"
    if CONTROL_BYTE.search(head) or NETPBM_START.match(head) or detect_media_extension(head):
        return None
    if head.startswith(b"version https://git-lfs."):
        return "a Git LFS pointer (run `git lfs pull`)"
    return "a web page" if b"<html" in head.lower() else "text"
