"""A web archive holds each response as it was sent, in whatever encodings the server chose."""

import gzip
import zlib

import pyarrow as pa

TEXT = "The harbour was quiet that morning, and the boats lay still on the water while the town slept on."
PAGE = f"<html><body><article><p>{TEXT}</p></article></body></html>".encode()


def brotli(data):
    return pa.compress(data, "brotli", asbytes=True)


def chunked(data):
    parts = [data[:20], data[20:], b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)


def ingest(project, responses):
    """Build from an archive of these responses. Each is its headers and its body, and has its index as its URL."""
    records = []
    for index, (headers, body) in enumerate(responses):
        response = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n{headers}\r\n\r\n".encode() + body
        head = f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: http://example.org/{index}\r\n"
        records.append(f"{head}Content-Length: {len(response)}\r\n\r\n".encode() + response + b"\r\n\r\n")
    project.write("data/a.warc", b"".join(records))
    project.dataset()
    project.build()


def test_every_encoding_gives_the_same_text(project):
    responses = [
        ("Content-Encoding: br", brotli(PAGE)),
        ("Content-Encoding: zstd", pa.compress(PAGE, "zstd", asbytes=True)),
        ("Content-Encoding: GZIP", gzip.compress(PAGE[:60]) + gzip.compress(PAGE[60:])),
        ("Content-Encoding: x-gzip", gzip.compress(PAGE)[:-8]),
        ("Content-Encoding: deflate", zlib.compress(PAGE)),
        ("Content-Encoding: deflate", zlib.compress(PAGE, wbits=-15)),
        ("Content-Encoding: gzip, br", brotli(gzip.compress(PAGE))),
        ("Content-Encoding: br\r\nTransfer-Encoding: Chunked", chunked(brotli(PAGE))),
        ("Transfer-Encoding: gzip, chunked", chunked(gzip.compress(PAGE))),
        ("Content-Encoding: br\r\nTransfer-Encoding: chunked", PAGE),  # The crawler has decoded it.
        ("Content-Encoding: gzip", PAGE),
        ("Content-Encoding: deflate", PAGE),
        ("Content-Encoding: zstd", PAGE),
        ("Content-Encoding: UTF-8", PAGE),
    ]
    ingest(project, responses)
    assert project.texts() == [TEXT] * len(responses)


def test_a_body_that_cannot_be_decoded_is_set_aside_with_the_reason(project, monkeypatch):
    monkeypatch.setattr("dj_assets.io.extraction.responses.MAX_RECORD_BYTES", 1 << 20)
    damaged = bytearray(gzip.compress(PAGE))
    damaged[-6] ^= 1
    responses = [
        ("Content-Encoding: identity", PAGE),
        ("Content-Encoding: br", brotli(PAGE)[:-5]),
        ("Content-Encoding: gzip", bytes(damaged)),
        ("Content-Encoding: dcb", brotli(PAGE)),
        ("Content-Encoding: br", brotli(PAGE * 20_000)),
    ]
    ingest(project, responses)
    assert [row["_reason"] for row in project.show("--stage", "ingest", "--rejected")] == [
        "the response's br data is cut short or damaged",
        "the response's gzip data is damaged",
        'the response has the unknown encoding "dcb"',
        "the page is over 1 MiB",
    ]
