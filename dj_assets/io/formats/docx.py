"""Reads a Word file as one document: its paragraphs and tables in order, with tabs between a row's cells."""

import io
import zipfile
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

from dj_assets.io.decompression import check_expansion
from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.formats.text import document_block
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError


def read(stream: SourceStream) -> Iterator[Work]:
    docx = import_library(stream, "docx", extra="docx", package="python-docx")
    data = stream.read_document()
    yield Work(len(data), partial(_parse, stream, docx, data))


def _parse(stream: SourceStream, docx: ModuleType, data: bytes) -> Block:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        check_expansion(stream.label, len(data), unpacked_size)
        text = "\n".join(_lines_of(docx.Document(io.BytesIO(data))))
    except UserError:
        raise
    except Exception as error:  # noqa: BLE001 (zipfile, lxml and python-docx each have their own errors)
        return Block.of([Unreadable(0, f"the document is damaged ({type(error).__name__}: {error})")])
    return document_block(stream, text.strip())


def _lines_of(container: Any) -> Iterator[str]:
    """Yield a line for each paragraph and each table row in a document or a cell."""
    for element in container.iter_inner_content():
        is_table = hasattr(element, "rows")
        if not is_table:
            yield element.text
            continue
        for row in element.rows:
            cells = dict.fromkeys(row.cells)  # A merged cell is given once for each column that it covers.
            yield "\t".join(" ".join(_lines_of(cell)) for cell in cells)
