"""What the readers of HTML, PDF, Word and WARC files share: work whose slow part a worker process can do."""

from collections.abc import Callable
from functools import partial

from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.extraction.extract import extract
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.options import HtmlOptions
from dj_assets.io.records import Block, Extraction, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def extraction_work(document: Document, options: HtmlOptions, to_block: Callable[[Extracted], Block]) -> Work:
    return Work(len(document.content), lambda: to_block(extract(document, options)), Extraction(document, to_block))


def whole_file_work(stream: SourceStream, document: Document) -> Work:
    """Return the work for a file that is one document. Its record has the file's path and its text."""
    to_block = partial(_whole_file_block, stream.name, stream.options.text_field)
    return extraction_work(document, stream.options.html, to_block)


def _whole_file_block(path: str, text_field: str, extracted: Extracted) -> Block:
    if extracted.reason:
        block = Block.of([Unreadable(0, extracted.reason, is_error=extracted.is_error)])
    else:
        block = Block.of([(0, {"path": path, text_field: extracted.text})])
    if extracted.has_embedded_document:
        block.notices.append(Notice(0, NoticeKind.EMBEDDED_DOCUMENT))
    return block
