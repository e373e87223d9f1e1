"""A web page's main text, without its menus and comments."""

import re
from collections.abc import Callable, Iterator

from dj_assets.io.formats.extras import library
from dj_assets.io.formats.text import document
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

NO_TEXT = "the page has no main text"
CHARSET = re.compile(rb"""charset=["']?([\w-]+)""", re.IGNORECASE)


def extractor(opened: SourceStream) -> Callable[[bytes | str], str | None]:
    trafilatura = library(opened, "trafilatura", "html")
    return lambda page: trafilatura.extract(page, include_comments=False)


def read(opened: SourceStream) -> Iterator[Work]:
    page, extract = opened.whole(), extractor(opened)
    yield Work(len(page), lambda: document(opened, extract(decoded(page, None)), NO_TEXT))


def decoded(page: bytes, charset: str | None) -> bytes | str:
    """As UTF-8, or else as the server or the page says. What is left, trafilatura guesses."""
    declared = CHARSET.search(page, 0, 4096)
    for encoding in filter(None, ("utf-8", charset, declared and declared[1].decode())):
        try:
            return page.decode("cp1252" if encoding.lower() == "iso-8859-1" else encoding)  # As browsers do.
        except (LookupError, ValueError):
            continue
    return page
