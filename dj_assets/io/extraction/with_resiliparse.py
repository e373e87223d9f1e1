"""Finds a page's main text with Resiliparse, which is the faster of the two extractors."""

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str, detect_encoding
from resiliparse.parse.html import HTMLTree

from dj_assets.io.extraction.charsets import decode_page, looks_like_text
from dj_assets.io.extraction.document import NO_MAIN_TEXT, Document, Extracted, text_or_reason
from dj_assets.io.extraction.unclosed_tags import has_too_many_unclosed_tags
from dj_assets.io.options import HtmlOptions

DELETED = "del"
"""Text that a page shows struck out. Among plain text it would read as if it still held."""
MAX_DEPTH = 4000
"""Extraction takes time by the square of the depth: a third of a second at this one, and minutes at 100,000."""
TOO_DEEP = " > ".join(["*"] * (MAX_DEPTH + 1))
"""A CSS selector for the elements that lie deeper than that."""


def extract_with_resiliparse(page: Document, options: HtmlOptions, content_type: str) -> Extracted:
    if not looks_like_text(page.content):  # Resiliparse would give all of an image's bytes as its text.
        return Extracted(reason="the page is binary data")
    html = decode_page(page.content, content_type)
    if html is None:
        html = bytes_to_str(page.content, detect_encoding(page.content) or "utf-8")
    tag_count = html.count("<")
    if has_too_many_unclosed_tags(html, tag_count):
        return Extracted(reason="the page leaves too many formatting tags unclosed")

    tree = _parse(html.removeprefix("\ufeff"))
    # Counting the tags is cheaper than the search, and rules out nearly every page.
    if tag_count > MAX_DEPTH and tree.document and tree.document.query_selector(TOO_DEEP):
        return Extracted(reason=f"the page's elements are nested over {MAX_DEPTH:,} deep")
    text = extract_plain_text(
        tree,
        main_content=True,
        alt_texts=False,
        post_meta=False,
        comments=options.comments,
        skip_elements=[DELETED, *options.ignore] if options.tables else [DELETED, "table", *options.ignore],
    )
    return text_or_reason(text.strip(), NO_MAIN_TEXT)


def _parse(html: str) -> HTMLTree:
    try:
        return HTMLTree.parse(html)
    except UnicodeEncodeError:  # A few charsets, such as UTF-7, can spell half of a surrogate pair.
        return HTMLTree.parse(html.encode(errors="replace").decode())
