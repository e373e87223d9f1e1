"""The settings of a source's `html`, which say what to take from a web page."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Text, as_list

XPATH_STARTS = ("/", "./", "(")
NOT_ELEMENTS = r"/(?:@[\w:*-]+|text\(\))\s*(?:$|\|)"
"""Matches the end of an XPath expression that selects attributes or text."""
TRAFILATURA_SETTINGS = ("favor", "fast", "markdown", "links", "images")
"""The settings that Resiliparse has nothing for."""


def _check_selector(expression: str, info: ValidationInfo) -> str:
    if info.data.get("extractor") == "resiliparse":
        return _check_css(expression)
    return _check_xpath(expression)


def _check_css(selector: str) -> str:
    if selector.startswith(XPATH_STARTS):
        raise RecipeError("resiliparse takes no XPath. Write a CSS selector, such as aside or div.advert.")
    try:
        from resiliparse.extract.html2text import extract_plain_text
    except ImportError:
        return selector  # The run says how to install it.
    try:
        extract_plain_text("<p>Text</p>", skip_elements=[selector])
    except ValueError:
        raise RecipeError("this CSS selector cannot be used. Write one such as aside or div.advert.") from None
    return selector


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

    extractor: Literal["trafilatura", "resiliparse"] = "trafilatura"
    """This is the library that finds the main text. `resiliparse` is several times as fast, but keeps more text that is
    not part of the article. It needs the `resiliparse` extra, and takes only `tables`, `comments` and `ignore`."""
    favor: Literal["balance", "precision", "recall"] = "balance"
    """With `precision`, text is left out if it may not belong to the main text. With `recall`, such text is kept."""
    fast: bool = False
    """If true, only the first method of extraction is used, and its result is not compared with those of others."""
    markdown: bool = False
    """If true, the text is Markdown, which keeps headings, emphasis and code blocks."""
    tables: bool = True
    """If false, tables are left out."""
    comments: bool = False
    """If true, readers' comments are kept as well as the main text."""
    links: bool = False
    """If true, a link is written as `[text](address)`. In a WARC file, a relative address is made absolute."""
    images: bool = False
    """If true, an image is written as `![description](address)`. It is not fetched."""
    ignore: Annotated[tuple[Annotated[Text, AfterValidator(_check_selector)], ...], BeforeValidator(as_list)] = ()
    """The elements that these XPath expressions select are removed from each page first. An example is `//aside`.
    With `resiliparse`, they are CSS selectors, such as `aside`."""

    @model_validator(mode="after")
    def _check_extractor_has_settings(self) -> Self:
        if self.extractor == "trafilatura":
            return self
        for name in TRAFILATURA_SETTINGS:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise RecipeError("only trafilatura has this setting. Remove it, or remove extractor.", name)
        return self
