"""Extracts the main text of the page in an HTTP response, as a web archive holds it."""

import io

from warcio.recordloader import ArcWarcRecordLoader

from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.extraction.http_body import UndecodableBody, decode_body
from dj_assets.io.extraction.pages import extract_page
from dj_assets.io.memory_limit import MAX_RECORD_BYTES
from dj_assets.io.options import HtmlOptions


def extract_response(response: Document, options: HtmlOptions) -> Extracted:
    content = io.BytesIO(response.content)
    loader = ArcWarcRecordLoader(verify_http=False)
    headers = loader.load_http_headers("response", response.url or "", content, len(response.content))
    if not headers:
        return Extracted(reason="the response is not HTTP")
    if headers.get_statuscode() != "200":
        return Extracted(reason=f"the response has the status {headers.get_statuscode()}")
    content_type = headers.get_header("Content-Type", "text/html")
    if "html" not in content_type.lower():
        return Extracted(reason=f"the response is {content_type.partition(';')[0]}")
    try:
        page = decode_body(content.read(), headers.headers, MAX_RECORD_BYTES + 1)
    except UndecodableBody as reason:
        return Extracted(reason=str(reason))
    if len(page) > MAX_RECORD_BYTES:
        return Extracted(reason=f"the page is over {MAX_RECORD_BYTES >> 20} MiB")
    return extract_page(response._replace(kind="html", content=page), options, content_type)
