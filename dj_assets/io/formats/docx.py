"""Reads a Word file as one document."""

from collections.abc import Iterator

from dj_assets.io.extraction.document import Document
from dj_assets.io.formats.documents import whole_file_work
from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    import_library(stream, "docx", extra="docx", package="python-docx")
    yield whole_file_work(stream, Document("docx", stream.read_document(), stream.label))
