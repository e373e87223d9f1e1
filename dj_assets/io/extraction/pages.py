"""Extracts a web page's main text, without its menus and adverts, with the library that `source.html` chooses."""

from dj_assets.io.extraction.document import Document, Extracted
from dj_assets.io.options import HtmlOptions


def extract_page(page: Document, options: HtmlOptions, content_type: str = "") -> Extracted:
    """`content_type` is the HTTP header that the page came with."""
    if options.extractor == "resiliparse":
        from dj_assets.io.extraction.with_resiliparse import extract_with_resiliparse

        return extract_with_resiliparse(page, options, content_type)
    from dj_assets.io.extraction.with_trafilatura import extract_with_trafilatura

    return extract_with_trafilatura(page, options, content_type)
