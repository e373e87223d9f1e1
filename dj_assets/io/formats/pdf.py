"""Reads a PDF's text layer as one document, with an empty line between pages."""

import io
from collections.abc import Iterator
from functools import partial
from types import ModuleType

from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.formats.text import document_block
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    pypdf = import_library(stream, "pypdf", extra="pdf")
    data = stream.read_document()
    yield Work(len(data), partial(_parse, stream, pypdf, data))


def _parse(stream: SourceStream, pypdf: ModuleType, data: bytes) -> Block:
    try:
        pages = [page.extract_text().strip() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except Exception as error:  # noqa: BLE001 (a damaged PDF raises anything)
        return Block.of([Unreadable(0, f"the PDF is damaged or locked ({type(error).__name__}: {error})")])
    text = "\n\n".join(page for page in pages if page)
    return document_block(stream, text, "the PDF has no text layer, as a scan has none")
