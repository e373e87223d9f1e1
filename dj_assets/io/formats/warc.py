"""Web archives: the text that a WET file has, or the main text of the pages in a WARC file."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from dj_assets.io.formats import html
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work, excerpt
from dj_assets.io.source_stream import MAX_RECORD, SourceStream

FIELDS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}


def read(opened: SourceStream) -> Iterator[Work]:
    """warcio's own iterator would end quietly where a file is cut short, so its loader is called for each record."""
    loader, number = ArcWarcRecordLoader(verify_http=False), 0
    while first := opened.stream.readline(1 << 16):
        if not first.strip():
            continue
        try:
            record = loader.parse_record_stream(opened.stream, first, "warc", no_record_parse=True)
        except (ArchiveLoadFailed, EOFError):
            record = None
        opened.check_size((record and (record.length or 0)) or 0, f"record {number + 1:,}", "Remove it.")
        body = record.raw_stream.read() if record and record.length is not None else None
        if body is None or len(body) < record.length or opened.stream.readline(2).strip(b"\r") != b"\n":
            raise opened.error(f"the archive is cut short or damaged, at record {number + 1:,}.")
        fields = {name: value for name, header in FIELDS.items() if (value := record.rec_headers.get_header(header))}
        name = opened.source.text_field
        if record.rec_type == "conversion":
            yield Work(len(body), partial(_converted, number, fields, name, body))
        elif record.rec_type == "response":
            yield Work(
                len(body), partial(_page, number, fields, name, _response(loader, record, body), html.extractor(opened))
            )
        number += 1


def _converted(number: int, fields: dict[str, str], name: str, body: bytes) -> Block:
    try:
        return Block.of([(number, fields | {name: body.decode()})])
    except UnicodeDecodeError:
        return Block.of([Unreadable(number, NOT_UTF8, excerpt(body))])


def _response(loader: Any, record: Any, body: bytes) -> Any:
    record.raw_stream, url = io.BytesIO(body), record.rec_headers.get_header("WARC-Target-URI") or ""
    record.http_headers = loader.load_http_headers("response", url, record.raw_stream, len(body))
    return record


def _page(
    number: int, fields: dict[str, str], name: str, response: Any, extract: Callable[[bytes | str], str | None]
) -> Block:
    headers = response.http_headers
    status, kind = (
        (headers.get_statuscode(), headers.get_header("Content-Type", "text/html")) if headers else ("200", "not HTTP")
    )
    if status != "200":
        reason = f"the response has the status {status}"
    elif "html" not in kind.lower():
        reason = f"the response is {kind.partition(';')[0]}"
    elif len(page := response.content_stream().read(MAX_RECORD + 1)) > MAX_RECORD:
        reason = f"the page is over {MAX_RECORD >> 20} MiB"
    elif text := extract(html.decoded(page, (charset := html.CHARSET.search(kind.encode())) and charset[1].decode())):
        return Block.of([(number, fields | {name: text})])
    else:
        reason = html.NO_TEXT
    return Block.of([Unreadable(number, reason, fields.get("url", ""), is_fault=False)])
