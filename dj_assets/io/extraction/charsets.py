"""Decodes a web page, and tells text from binary data."""

import re
from collections.abc import Iterator

CHARSET = re.compile(rb"""charset=["']?([\w-]+)""", re.IGNORECASE)
CHARSET_SEARCH_BYTES = 4096
TEXT_SAMPLE_BYTES = 512
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
"""Compressed data has one of these in every ten bytes or so. Some Japanese text has escapes, so they are left out."""
UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")


def decode_page(page: bytes, content_type: str) -> str | None:
    """Decode a page as UTF-8, or else as the server or the page declares. Return None if it is neither."""
    for encoding in _encodings_to_try(page, content_type):
        try:
            return page.decode("cp1252" if encoding.lower() == "iso-8859-1" else encoding)  # As browsers do.
        except (LookupError, ValueError):
            continue
    return None


def _encodings_to_try(page: bytes, content_type: str) -> Iterator[str]:
    yield "utf-8"
    for text in (content_type.encode(), page[:CHARSET_SEARCH_BYTES]):
        if declaration := CHARSET.search(text):
            yield declaration[1].decode()


def looks_like_text(content: bytes) -> bool:
    sample = content[:TEXT_SAMPLE_BYTES]
    return content.startswith(UTF16_BOMS) or len(CONTROL_BYTE.findall(sample)) <= len(sample) // 100
