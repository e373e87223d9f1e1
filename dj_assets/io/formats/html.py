"""Reads a web page's main text, without its menus and adverts, as one document."""

from collections.abc import Iterator

from dj_assets.io.extraction.document import Document
from dj_assets.io.formats.documents import whole_file_work
from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

EXTRA_BY_EXTRACTOR = {"trafilatura": "html", "resiliparse": "resiliparse"}


def read(stream: SourceStream) -> Iterator[Work]:
    import_extractor(stream)
    yield whole_file_work(stream, Document("html", stream.read_document(), stream.label))


def import_extractor(stream: SourceStream) -> None:
    """Note the version of the library that `source.html` chooses, or raise if it is not installed."""
    extractor = stream.options.html.extractor
    import_library(stream, extractor, extra=EXTRA_BY_EXTRACTOR[extractor])
