"""Writes web archives as Common Crawl does, from real pages: `python -m dj_tests.benchmarks.crawl FOLDER PAGES FILES`

Each page has a request, a response and a metadata record, and each record is a gzip member of its own.
"""

import gzip
import os
import random
import re
import sys
import uuid
from pathlib import Path

from isal import igzip

PARAGRAPH_START = re.compile(rb"(<p(?:\s[^<>]*)?>)(?=[^<\s])")
CLASS_END = re.compile(rb'(\sclass="[^"<>]+)"')


def real_html():
    files = sorted(Path(os.environ.get("DJ_TEST_DATA", "."), "html").glob("*.html.gz"))
    if not files:
        sys.exit("Set DJ_TEST_DATA to a folder whose html/*.html.gz are real pages.")
    return [gzip.decompress(path.read_bytes()) for path in files]


def varied(page, number):
    """The page with a number in each paragraph and each class, so that nothing learnt from another page applies."""
    page = PARAGRAPH_START.sub(rb"\1[%d] " % number, page)
    return CLASS_END.sub(rb'\1 v%d"' % number, page)


def record(chance, kind, content_type, body, headers):
    all_headers = {
        "WARC-Type": kind,
        "WARC-Date": "2024-05-18T01:58:10Z",
        "WARC-Record-ID": f"<urn:uuid:{uuid.UUID(int=chance.getrandbits(128))}>",
        "Content-Length": len(body),
        "Content-Type": content_type,
        **headers,
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in all_headers.items())
    return igzip.compress(f"WARC/1.0\r\n{head}\r\n".encode() + body + b"\r\n\r\n", 3, mtime=0)


def records_of_page(chance, page, number):
    host = f"site{number}.example.org"
    target = {"WARC-IP-Address": "192.0.2.1", "WARC-Target-URI": f"https://{host}/news"}
    request = f"GET /news HTTP/1.1\r\nUser-Agent: CCBot/2.0\r\nAccept: text/html\r\nHost: {host}\r\n\r\n"
    response_head = (
        "HTTP/1.1 200 OK\r\nDate: Sat, 18 May 2024 01:58:10 GMT\r\nServer: nginx\r\nVary: Accept-Encoding\r\n"
        "Content-Type: text/html; charset=UTF-8\r\nX-Crawler-Content-Encoding: gzip\r\n"
        f"Content-Length: {len(page)}\r\n\r\n"
    )
    identified = target | {"WARC-Identified-Payload-Type": "text/html"}
    yield record(chance, "request", "application/http; msgtype=request", request.encode(), target)
    yield record(chance, "response", "application/http; msgtype=response", response_head.encode() + page, identified)
    yield record(chance, "metadata", "application/warc-fields", b"fetchTimeMs: 258\r\n\r\n", target)


def write_crawl(folder, pages, files):
    """Each file has all the real pages about equally often, so that the files take equally long."""
    originals = real_html()
    chance = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(files):
        with (folder / f"part_{index}.warc.gz").open("wb") as file:
            file.write(record(chance, "warcinfo", "application/warc-fields", b"isPartOf: benchmark\r\n", {}))
            for number in range(pages * index // files, pages * (index + 1) // files):
                file.writelines(records_of_page(chance, varied(originals[number % len(originals)], number), number))


if __name__ == "__main__":
    write_crawl(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
