"""Finds a page's main text with trafilatura, which is the more exact of the two extractors."""

import trafilatura
from lxml.etree import XPathError

from dj_assets.io.extraction.charsets import decode_page
from dj_assets.io.extraction.document import NO_MAIN_TEXT, Document, Extracted, text_or_reason
from dj_assets.io.extraction.trafilatura_compat import install_shortcuts
from dj_assets.io.options import HtmlOptions
from dj_resources.errors import UserError

DELETED = "//del"
"""Text that a page shows struck out. Among plain text it would read as if it still held."""

install_shortcuts()


def extract_with_trafilatura(page: Document, options: HtmlOptions, content_type: str) -> Extracted:
    html = decode_page(page.content, content_type)
    try:
        text = trafilatura.extract(
            page.content if html is None else html,  # Given bytes, it guesses the encoding.
            url=page.url if options.links or options.images else None,
            fast=options.fast,
            favor_precision=options.favor == "precision",
            favor_recall=options.favor == "recall",
            output_format="markdown" if options.markdown else "txt",
            include_tables=options.tables,
            include_comments=options.comments,
            include_links=options.links,
            include_images=options.images,
            prune_xpath=[DELETED, *map(_only_elements, options.ignore)],
        )
    except XPathError as error:  # An unknown function shows only once an element is tested with it.
        raise UserError(f"{page.label}: an expression in source.html.ignore fails ({error}). Correct it.") from None
    return text_or_reason(text, NO_MAIN_TEXT)


def _only_elements(xpath: str) -> str:
    """Make an expression fail if it gives a number or a boolean. trafilatura would take the page for an empty one."""
    return f"({xpath})[self::*]"
