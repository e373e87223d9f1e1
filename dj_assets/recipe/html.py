"""The settings of a source's `html`, which say what to take from a web page."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Text, as_list

XPATH_STARTS = ("/", "./", "(")
NOT_ELEMENTS = r"/(?:@[\w:*-]+|text\(\))\s*(?:$|\|)"
"""Matches the end of an XPath expression that selects attributes or text."""


def _check_xpath(expression: str) -> str:
    # A CSS selector such as `div.advert` is valid XPath too, and would match nothing.
    if not expression.startswith(XPATH_STARTS):
        raise RecipeError("write an XPath expression, such as //aside or //div[contains(@class, 'advert')].")
    if re.search(NOT_ELEMENTS, expression):
        raise RecipeError("only whole elements can be left out. Select the element, and not its attribute or text.")
    try:
        from lxml import etree
    except ImportError:
        return expression  # It comes with trafilatura, and the run says how to install that.
    try:
        etree.XPath(expression)
    except (etree.XPathError, ValueError) as error:
        raise RecipeError(f"this XPath expression cannot be used: {error}. Correct it.") from None
    return expression


class HtmlConfig(Settings):
    """These settings say how the main text is extracted from an HTML file, or from a page in a WARC file."""

    favor: Literal["balance", "precision", "recall"] = "balance"
    """With `precision`, text is left out if it may not belong to the main text. With `recall`, such text is kept."""
    fast: bool = False
    """If true, only the first method of extraction is used, and its result is not compared with those of others."""
    markdown: bool = False
    """If true, the text is Markdown, which keeps headings, emphasis and code blocks."""
    tables: bool = True
    """If false, tables are left out."""
    comments: bool = False
    """If true, readers' comments follow the main text."""
    links: bool = False
    """If true, a link is written as `[text](address)`. In a WARC file, a relative address is made absolute."""
    images: bool = False
    """If true, an image is written as `![description](address)`. It is not fetched."""
    ignore: Annotated[tuple[Annotated[Text, AfterValidator(_check_xpath)], ...], BeforeValidator(as_list)] = ()
    """The elements that these XPath expressions select are removed from each page first. An example is `//aside`."""
