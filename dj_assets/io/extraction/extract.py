"""Extracts the text of a document of any kind."""

from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.extraction.pages import extract_page
from dj_assets.io.extraction.pdf import extract_pdf
from dj_assets.io.options import HtmlOptions


def extract(document: Document, options: HtmlOptions) -> Extracted:
    """Return a document's text, which depends on no other document."""
    if document.kind == "response":
        from dj_assets.io.extraction.responses import extract_response

        return extract_response(document, options)
    if document.kind == "docx":
        from dj_assets.io.extraction.docx import extract_docx

        return extract_docx(document)
    if document.kind == "pdf":
        return extract_pdf(document)
    return extract_page(document, options)
