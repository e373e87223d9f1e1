"""Reads a text or Markdown file as one document."""

from collections.abc import Iterator

from dj_assets.io.byte_lines import excerpt
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    data = stream.read_document()
    try:
        block = _document_block(stream, data.decode().replace("\r\n", "\n"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start)
        line_start = data.rfind(b"\n", 0, error.start) + 1
        raw_line = data[line_start:].partition(b"\n")[0]
        block = Block.of([Unreadable(line, NOT_UTF8, excerpt(raw_line))])
    yield Work.done(block)


def _document_block(stream: SourceStream, text: str) -> Block:
    if not text or text.isspace():
        return Block.of([Unreadable(0, "no text", is_error=False)])
    return Block.of([(0, {"path": stream.name, stream.options.text_field: text})])
