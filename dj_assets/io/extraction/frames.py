"""Extracts the texts of documents that are the rows of a frame, which is how a worker process gets them.

Strings travel as bytes, because a PDF's text and a file's name may have lone surrogates, which Arrow's strings refuse.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.extraction.extract import extract
from dj_assets.io.options import HtmlOptions
from dj_resources.processes.position import note_position

DOCUMENT_SCHEMA = pl.Schema(
    {"kind": pl.String, "content": pl.Binary, "label": pl.Binary, "record": pl.Int64, "url": pl.String}
)
EXTRACTED_SCHEMA = pl.Schema(
    {"text": pl.Binary, "reason": pl.Binary, "is_error": pl.Boolean, "has_embedded_document": pl.Boolean}
)


def frame_of_documents(documents: Sequence[Document]) -> pl.DataFrame:
    rows = [(kind, content, _encode(label), record, url) for kind, content, label, record, url in documents]
    return _frame_of(rows, DOCUMENT_SCHEMA)


def extract_rows(documents: pl.DataFrame, options: HtmlOptions) -> pl.DataFrame:
    """Return a frame for `extracted_from_frame`, with a row for each one of a `frame_of_documents`."""
    rows = []
    for kind, content, label, record, url in documents.iter_rows(buffer_size=0):
        document = Document(kind, content, _decode(label), record, url)
        note_position(document.label if record is None else f"record {record:,} of {document.label}")
        text, reason, is_error, has_embedded_document = extract(document, options)
        rows.append((_encode(text), _encode(reason), is_error, has_embedded_document))
    return _frame_of(rows, EXTRACTED_SCHEMA)


def extracted_from_frame(frame: pl.DataFrame) -> list[Extracted]:
    return [Extracted(_decode(text), _decode(reason), *flags) for text, reason, *flags in frame.rows()]


def _frame_of(rows: Sequence[tuple[Any, ...]], schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
