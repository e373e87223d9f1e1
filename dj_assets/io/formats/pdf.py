"""A PDF's text layer, as one document with an empty line between pages."""

import io
from collections.abc import Iterator

from dj_assets.io.formats.extras import library
from dj_assets.io.formats.text import document
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(opened: SourceStream) -> Iterator[Work]:
    pypdf, data = library(opened, "pypdf", "pdf"), opened.whole()

    def extract() -> Block:
        try:
            pages = [page.extract_text().strip() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
        except Exception as error:  # noqa: BLE001 (a damaged PDF raises anything)
            return Block.of([Unreadable(0, f"the PDF is damaged or locked ({type(error).__name__}: {error})")])
        # Fonts can map to half of a surrogate pair.
        text = "\n\n".join(filter(None, pages)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return document(opened, text, "the PDF has no text layer, as a scan has none")

    yield Work(len(data), extract)
