"""Extracts a PDF's text layer, with an empty line between pages."""

import io

from dj_assets.io.extraction.document import Document, Extracted, text_or_reason


def extract_pdf(document: Document) -> Extracted:
    import pypdf

    try:
        pages = [page.extract_text().strip() for page in pypdf.PdfReader(io.BytesIO(document.content)).pages]
    except Exception as error:  # noqa: BLE001 (a damaged PDF raises anything)
        return Extracted(reason=f"the PDF is damaged or locked ({type(error).__name__}: {error})", is_error=True)
    text = "\n\n".join(page for page in pages if page)
    return text_or_reason(text, "the PDF has no text layer, as a scan has none")
