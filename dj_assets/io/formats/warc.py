"""Reads web archives: the extracted text in a WET file, or the main text of each page in a WARC file."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from dj_assets.io.byte_lines import excerpt
from dj_assets.io.formats import html
from dj_assets.io.formats.http_body import UndecodableBody, decode_body
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work
from dj_assets.io.source_stream import MAX_RECORD_BYTES, SourceStream

HEADER_BY_FIELD = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
MAX_FIRST_LINE_BYTES = 1 << 16
"""The most that is read of a record's first line, which is `WARC/1.0` or the like unless the file is damaged."""


class _NoText(Exception):
    """A response is not a page with text. The message says what it is instead."""


def read(stream: SourceStream) -> Iterator[Work]:
    loader = ArcWarcRecordLoader(verify_http=False)
    text_field = stream.options.text_field
    for record_index, (record, body) in enumerate(_read_records(stream, loader)):
        fields = _fields_of(record)
        if record.rec_type == "conversion":
            yield Work(len(body), partial(_parse_conversion, record_index, fields, text_field, body))
        elif record.rec_type == "response":
            record.raw_stream = io.BytesIO(body)
            url = fields.get("url", "")
            record.http_headers = loader.load_http_headers("response", url, record.raw_stream, len(body))
            extractor = html.PageExtractor(stream)
            yield Work(len(body), partial(_parse_response, record_index, fields, text_field, record, extractor))


def _read_records(stream: SourceStream, loader: Any) -> Iterator[tuple[Any, bytes]]:
    """Yield each record with its body. warcio's own iterator would end without an error where a file is cut short."""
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


def _parse_response(
    record_index: int, fields: dict[str, str], text_field: str, response: Any, extractor: html.PageExtractor
) -> Block:
    """Parse a record of a WARC file, whose body is an HTTP response."""
    try:
        return Block.of([(record_index, fields | {text_field: _page_text(response, fields.get("url"), extractor)})])
    except _NoText as reason:
        return Block.of([Unreadable(record_index, str(reason), fields.get("url", ""), is_error=False)])


def _page_text(response: Any, url: str | None, extractor: html.PageExtractor) -> str:
    headers = response.http_headers
    if not headers:
        raise _NoText("the response is not HTTP")
    if headers.get_statuscode() != "200":
        raise _NoText(f"the response has the status {headers.get_statuscode()}")
    content_type = headers.get_header("Content-Type", "text/html")
    if "html" not in content_type.lower():
        raise _NoText(f"the response is {content_type.partition(';')[0]}")
    try:
        page = decode_body(response.raw_stream.read(), headers.headers, MAX_RECORD_BYTES + 1)
    except UndecodableBody as reason:
        raise _NoText(str(reason)) from None
    if len(page) > MAX_RECORD_BYTES:
        raise _NoText(f"the page is over {MAX_RECORD_BYTES >> 20} MiB")
    text = extractor.main_text(page, content_type, url)
    if not text:
        raise _NoText(html.NO_MAIN_TEXT)
    return text
