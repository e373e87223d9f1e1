"""A Word document's paragraphs and tables, in their order."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from dj_assets.io.decompression import check_expansion
from dj_assets.io.formats.extras import library
from dj_assets.io.formats.text import document
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError


def read(opened: SourceStream) -> Iterator[Work]:
    docx, data = library(opened, "docx", "docx", "python-docx"), opened.whole()

    def extract() -> Block:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                check_expansion(opened.label, len(data), sum(member.file_size for member in archive.infolist()))
            return document(opened, "\n".join(_lines(docx.Document(io.BytesIO(data)))).strip())
        except UserError:
            raise
        except Exception as error:  # noqa: BLE001 (zipfile, lxml and python-docx each have their own)
            return Block.of([Unreadable(0, f"the document is damaged ({type(error).__name__}: {error})")])

    yield Work(len(data), extract)


def _lines(container: Any) -> Iterator[str]:
    for part in container.iter_inner_content():
        if hasattr(part, "rows"):
            # A merged cell is given once for each column that it covers.
            yield from ("\t".join(" ".join(_lines(cell)) for cell in dict.fromkeys(row.cells)) for row in part.rows)
        else:
            yield part.text
