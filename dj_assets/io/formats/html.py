"""Reads a web page's main text, without its menus and comments, as one document. The trafilatura library finds it."""

import re
from collections.abc import Iterator
from types import ModuleType

from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.formats.text import document_block
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

NO_MAIN_TEXT = "the page has no main text"
DELETED = "//del"
"""Text that a page shows struck out. Among plain text it would read as if it still held."""
CHARSET = re.compile(rb"""charset=["']?([\w-]+)""", re.IGNORECASE)
CHARSET_SEARCH_BYTES = 4096


def read(stream: SourceStream) -> Iterator[Work]:
    page = stream.read_document()
    trafilatura = import_trafilatura(stream)
    yield Work(len(page), lambda: document_block(stream, extract_main_text(trafilatura, page), NO_MAIN_TEXT))


def import_trafilatura(stream: SourceStream) -> ModuleType:
    return import_library(stream, "trafilatura", extra="html")


def extract_main_text(trafilatura: ModuleType, page: bytes, content_type: str = "") -> str | None:
    """Return a page's main text, if it has any. `content_type` is the HTTP header that the page came with."""
    text: str | None = trafilatura.extract(_decode(page, content_type), include_comments=False, prune_xpath=DELETED)
    return text


def _decode(page: bytes, content_type: str) -> bytes | str:
    """Decode a page as UTF-8, or else as the server or the page declares. Failing both, return its bytes."""
    declarations = [CHARSET.search(content_type.encode()), CHARSET.search(page, 0, CHARSET_SEARCH_BYTES)]
    declared_encodings = [match[1].decode() for match in declarations if match]
    for encoding in ["utf-8", *declared_encodings]:
        try:
            return page.decode("cp1252" if encoding.lower() == "iso-8859-1" else encoding)  # As browsers do.
        except (LookupError, ValueError):
            continue
    return page  # trafilatura then guesses the encoding.
