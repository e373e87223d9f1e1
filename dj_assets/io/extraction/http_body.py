"""Undoes the transfer and content encodings of an HTTP response that a web archive holds as it was sent."""

import io
import zlib
from collections.abc import Iterable

from warcio.bufferedreaders import ChunkedDataReader

from dj_assets.io.extraction.charsets import looks_like_text

ZLIB_WINDOW_BITS = {
    "gzip": (zlib.MAX_WBITS | 16,),
    "x-gzip": (zlib.MAX_WBITS | 16,),
    "deflate": (zlib.MAX_WBITS, -zlib.MAX_WBITS),  # Some servers leave out the header that the standard asks for.
}
ARROW_CODECS = {"br": "brotli", "zstd": "zstd"}
READ_BYTES = 1 << 16
GZIP_MAGIC = b"\x1f\x8b"


class UndecodableBody(Exception):
    """The message says why the body cannot be decoded."""


def decode_body(body: bytes, headers: Iterable[tuple[str, str]], max_bytes: int) -> bytes:
    """Return the content of a response. Decompression stops after `max_bytes`."""
    encodings = _encodings_in_order_applied(list(headers))
    for encoding in reversed(encodings):
        if encoding == "chunked":
            body = ChunkedDataReader(io.BytesIO(body)).read()
            continue
        try:
            body = _decompress(body, encoding, max_bytes)
        except UndecodableBody:
            # Some crawlers store the decoded page under the original headers, and some servers name a charset there.
            if not looks_like_text(body):
                raise
        if len(body) >= max_bytes:
            break
    return body


def _encodings_in_order_applied(headers: list[tuple[str, str]]) -> list[str]:
    encodings = []
    for wanted_name in ("content-encoding", "transfer-encoding"):
        for name, value in headers:
            if name.lower() == wanted_name:
                encodings += [encoding.strip() for encoding in value.lower().split(",")]
    return [encoding for encoding in encodings if encoding not in ("", "identity")]


def _decompress(body: bytes, encoding: str, max_bytes: int) -> bytes:
    if encoding in ARROW_CODECS:
        return _decompress_with_arrow(body, encoding, max_bytes)
    if encoding not in ZLIB_WINDOW_BITS:
        raise UndecodableBody(f'the response has the unknown encoding "{encoding}"')
    for window_bits in ZLIB_WINDOW_BITS[encoding]:
        try:
            return _inflate(body, window_bits, max_bytes)
        except zlib.error:
            continue
    raise UndecodableBody(f"the response's {encoding} data is damaged")


def _inflate(body: bytes, window_bits: int, max_bytes: int) -> bytes:
    """Return the content of all members. A body that the crawler cut short gives its start, as a plain one does."""
    content = bytearray()
    while True:
        decompressor = zlib.decompressobj(window_bits)
        content += decompressor.decompress(body, max_bytes - len(content))
        body = decompressor.unused_data
        if len(content) >= max_bytes or not body.startswith(GZIP_MAGIC):
            return bytes(content)


def _decompress_with_arrow(body: bytes, encoding: str, max_bytes: int) -> bytes:
    import pyarrow as pa

    content = bytearray()
    try:
        with pa.CompressedInputStream(pa.BufferReader(body), ARROW_CODECS[encoding]) as stream:
            while len(content) < max_bytes and (chunk := stream.read(READ_BYTES)):
                content += chunk
    except OSError:
        raise UndecodableBody(f"the response's {encoding} data is cut short or damaged") from None
    return bytes(content)
