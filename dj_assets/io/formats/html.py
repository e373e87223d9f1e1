"""Reads a web page's main text, without its menus and adverts, as one document. The trafilatura library finds it."""

import re
from collections.abc import Iterator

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
    extractor = PageExtractor(stream)
    yield Work(len(page), lambda: document_block(stream, extractor.main_text(page), NO_MAIN_TEXT))


class PageExtractor:
    """Extracts the text of a file's pages as `source.html` says. No page's text depends on another page."""

    def __init__(self, stream: SourceStream) -> None:
        self._trafilatura = import_library(stream, "trafilatura", extra="html")
        self._options = stream.options.html
        self._error = stream.error

    def main_text(self, page: bytes, content_type: str = "", url: str | None = None) -> str | None:
        """Return a page's main text, if it has any. `content_type` is the HTTP header that the page came with."""
        from lxml.etree import XPathError

        options = self._options
        try:
            text: str | None = self._trafilatura.extract(
                _decode(page, content_type),
                url=url if options.links or options.images else None,
                fast=options.fast,
                favor_precision=options.favor == "precision",
                favor_recall=options.favor == "recall",
                output_format="markdown" if options.markdown else "txt",
                include_tables=options.tables,
                include_comments=options.comments,
                include_links=options.links,
                include_images=options.images,
                prune_xpath=[DELETED, *map(_only_elements, options.ignore)],
            )
        except XPathError as error:  # An unknown function shows only once an element is tested with it.
            raise self._error(f"an expression in source.html.ignore fails ({error}). Correct it.") from None
        return text


def _only_elements(xpath: str) -> str:
    """Make an expression fail if it gives a number or a boolean. trafilatura would take the page for an empty one."""
    return f"({xpath})[self::*]"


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
