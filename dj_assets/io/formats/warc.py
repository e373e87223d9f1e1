"""Reads web archives: the extracted text in a WET file, or the main text of each page in a WARC file."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from dj_assets.io.byte_lines import excerpt
from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.formats.documents import extraction_work
from dj_assets.io.formats.html import import_extractor
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream

HEADER_BY_FIELD = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
MAX_FIRST_LINE_BYTES = 1 << 16
"""The most that is read of a record's first line, which is `WARC/1.0` or the like unless the file is damaged."""


def read(stream: SourceStream) -> Iterator[Work]:
    text_field = stream.options.text_field
    for record_index, (record, body) in enumerate(_read_records(stream)):
        if record.rec_type == "conversion":
            yield Work(len(body), partial(_parse_conversion, record_index, _fields_of(record), text_field, body))
        elif record.rec_type == "response":
            import_extractor(stream)
            fields = _fields_of(record)
            response = Document("response", body, stream.label, record_index + 1, fields.get("url"))
            to_block = partial(_response_block, record_index, fields, text_field)
            yield extraction_work(response, stream.options.html, to_block)


def _read_records(stream: SourceStream) -> Iterator[tuple[Any, bytes]]:
    """Yield each record with its body. warcio's own iterator would end without an error where a file is cut short."""
    loader = ArcWarcRecordLoader(verify_http=False)
    number = 1
    while first_line := stream.content.readline(MAX_FIRST_LINE_BYTES):
        if not first_line.strip():
            continue
        damaged = f"the archive is cut short or damaged, at record {number:,}."
        try:
            record = loader.parse_record_stream(stream.content, first_line, "warc", no_record_parse=True)
        except (ArchiveLoadFailed, EOFError):
            raise stream.error(damaged) from None
        if record.length is None:
            raise stream.error(damaged)
        stream.check_record_size(record.length, f"record {number:,}", "Remove it.")
        body = record.raw_stream.read()
        line_break = stream.content.readline(len(b"\r\n"))
        if len(body) < record.length or line_break.strip(b"\r") != b"\n":
            raise stream.error(damaged)
        yield record, body
        number += 1


def _fields_of(record: Any) -> dict[str, str]:
    values = {field: record.rec_headers.get_header(header) for field, header in HEADER_BY_FIELD.items()}
    return {field: value for field, value in values.items() if value}


def _parse_conversion(record_index: int, fields: dict[str, str], text_field: str, body: bytes) -> Block:
    """Parse a record of a WET file, whose body is the page's text."""
    try:
        return Block.of([(record_index, fields | {text_field: body.decode()})])
    except UnicodeDecodeError:
        return Block.of([Unreadable(record_index, NOT_UTF8, excerpt(body))])


def _response_block(record_index: int, fields: dict[str, str], text_field: str, extracted: Extracted) -> Block:
    """Return the block of a record of a WARC file, whose body is an HTTP response."""
    if extracted.reason:
        return Block.of([Unreadable(record_index, extracted.reason, fields.get("url", ""), is_error=False)])
    return Block.of([(record_index, fields | {text_field: extracted.text})])
