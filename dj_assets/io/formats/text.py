"""A text or Markdown file, as one document."""

from collections.abc import Iterator

from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work, excerpt
from dj_assets.io.source_stream import SourceStream


def read(opened: SourceStream) -> Iterator[Work]:
    data = opened.whole()
    try:
        yield Work.done(document(opened, data.decode().replace("\r\n", "\n")))
    except UnicodeDecodeError as error:
        raw = excerpt(data[data.rfind(b"\n", 0, error.start) + 1 :].partition(b"\n")[0])
        yield Work.done(Block.of([Unreadable(data.count(b"\n", 0, error.start), NOT_UTF8, raw)]))


def document(opened: SourceStream, text: str | None, why_empty: str = "no text") -> Block:
    """For any format whose file is one document."""
    if not text or text.isspace():
        return Block.of([Unreadable(0, why_empty, is_fault=False)])
    return Block.of([(0, {"path": opened.span.file.name, opened.source.text_field: text})])
