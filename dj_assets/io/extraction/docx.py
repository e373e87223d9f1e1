"""Extracts a Word file's paragraphs and tables in order, with tabs between a row's cells."""

import io

import docx

from dj_assets.io.decompression import check_zip_expansion
from dj_assets.io.extraction.document import Document, Extracted, text_or_reason
from dj_assets.io.extraction.docx_text import document_text, has_inserted_document
from dj_resources.errors import UserError


def extract_docx(document: Document) -> Extracted:
    try:
        check_zip_expansion(document.label, io.BytesIO(document.content))
        word_document = docx.Document(io.BytesIO(document.content))
        text = document_text(word_document)
    except UserError:
        raise
    except Exception as error:  # noqa: BLE001 (zipfile, lxml and python-docx each have their own errors)
        return Extracted(reason=f"the document is damaged ({type(error).__name__}: {error})", is_error=True)
    extracted = text_or_reason(text.strip(), "no text")
    return extracted._replace(has_embedded_document=has_inserted_document(word_document))
