"""Reads a Word file as one document: its paragraphs and tables in order, with tabs between a row's cells."""

import io
from collections.abc import Iterator
from functools import partial
from types import ModuleType

from dj_assets.io.decompression import check_zip_expansion
from dj_assets.io.formats.optional_libraries import import_library
from dj_assets.io.formats.text import document_block
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError


def read(stream: SourceStream) -> Iterator[Work]:
    docx = import_library(stream, "docx", extra="docx", package="python-docx")
    data = stream.read_document()
    yield Work(len(data), partial(_parse, stream, docx, data))


def _parse(stream: SourceStream, docx: ModuleType, data: bytes) -> Block:
    from dj_assets.io.formats.docx_text import document_text, has_inserted_document  # It needs python-docx.

    try:
        check_zip_expansion(stream.label, io.BytesIO(data))
        document = docx.Document(io.BytesIO(data))
        text = document_text(document)
    except UserError:
        raise
    except Exception as error:  # noqa: BLE001 (zipfile, lxml and python-docx each have their own errors)
        return Block.of([Unreadable(0, f"the document is damaged ({type(error).__name__}: {error})")])
    block = document_block(stream, text.strip())
    if has_inserted_document(document):
        block.notices.append(Notice(0, NoticeKind.EMBEDDED_DOCUMENT))
    return block
