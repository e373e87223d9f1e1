"""Spares trafilatura work that cannot change its result. This is the only module that uses its private parts.

Both shortcuts rest on a reading of one release's code, so any other release is left as it is.
"""

import sys
import zlib
from functools import cache
from typing import Any

import trafilatura

from dj_assets.io.extraction.narrowed_xpath import NarrowedXPath

KNOWN_VERSION = "2.4.0"
KNOWN_EXPRESSIONS_CRC = 0x9A8C1B2A
"""The checksum of that release's expressions. A user's code may have changed them, as they are in public lists."""
NARROWED_LISTS = (
    "OVERALL_DISCARD_XPATH",
    "PRECISION_DISCARD_XPATH",
    "RAW_TREE_PRUNE_XPATH",
    "REMOVE_COMMENTS_AND_LISTS_XPATH",
    "REMOVE_COMMENTS_XPATH",
    "BODY_XPATH",
)
DROPPED_TAGS = frozenset({"script", "style", "fencedframe"})
RAW_TEXT_TAGS = frozenset({"noembed", "noframes", "plaintext", "xmp"})
"""Readability's result is written as XML and read back as HTML, which makes the text of these elements longer."""
VIDEO_TEXT = "VIDEO"
"""What readability puts in an `iframe`."""


def install_shortcuts() -> None:
    """Change trafilatura for the whole process. Call it once."""
    if trafilatura.__version__ != KNOWN_VERSION:
        return
    _narrow_expressions()
    _skip_needless_comparisons()


def _narrow_expressions() -> None:
    from trafilatura import xpaths

    baseline: Any = sys.modules["trafilatura.baseline"]  # In the package, a function hides this module.
    originals = [each for name in NARROWED_LISTS for each in getattr(xpaths, name)] + [baseline.BASIC_CLEAN_XPATH]
    paths = "".join(getattr(each, "path", "a function") for each in originals)
    if zlib.crc32(paths.encode()) != KNOWN_EXPRESSIONS_CRC:
        return
    for name in NARROWED_LISTS:
        expressions = getattr(xpaths, name)
        for index, expression in enumerate(expressions):
            if "@class" in expression.path and "(.//main)" not in expression.path:
                expressions[index] = NarrowedXPath(expression, only_first=name == "BODY_XPATH")
    baseline.BASIC_CLEAN_XPATH = NarrowedXPath(baseline.BASIC_CLEAN_XPATH)


def _skip_needless_comparisons() -> None:
    core: Any = sys.modules["trafilatura.core"]
    compare_extraction = core.compare_extraction

    def compare_unless_settled(tree: Any, body: Any, text: str, options: Any) -> Any:
        if is_settled(tree, body, text, options):
            return body, text
        return compare_extraction(tree, body, text, options)

    core.compare_extraction = compare_unless_settled


def is_settled(tree: Any, body: Any, text: str, options: Any) -> bool:
    """Return whether trafilatura is sure to keep its first result, `body` and `text`, over those of its two fallbacks.

    It tries jusText only if that result is short or has unwanted elements. It takes readability's result only if the
    first is not mainly paragraphs, or if readability's is over twice as long, which few pages have the text for.
    """
    from trafilatura.external import SANITIZED_XPATH

    if options.focus == "recall" or len(text) < max(options.min_extracted_size, 1) or body.xpath(SANITIZED_XPATH):
        return False
    if not body.xpath(".//p//text()") or len(body.findall(".//table")) > len(body.findall(".//p")):
        return False
    return readability_length_bound(tree) <= 2 * len(text)


def readability_length_bound(tree: Any) -> float:
    """Return a length that readability's text cannot exceed: that of all the text which it does not drop at once."""
    is_unlikely = cache(_is_unlikely)
    texts = [tree.text, tree.tail]
    parents = [tree]
    for parent in parents:
        for element in parent:
            texts.append(element.tail)
            tag = element.tag
            if tag in DROPPED_TAGS:
                continue
            if is_unlikely(element.get("class"), element.get("id")) and tag not in ("body", "html"):
                continue
            text = element.text
            if tag in RAW_TEXT_TAGS or (tag == "title" and not text):
                return float("inf")
            texts.append(f"{VIDEO_TEXT} {text}" if tag == "iframe" else text)
            if len(element):
                parents.append(element)
    return len(" ".join(" ".join(filter(None, texts)).split()))


def _is_unlikely(class_names: str | None, element_id: str | None) -> bool:
    """Return whether readability drops an element for its names."""
    names = " ".join(filter(None, (class_names, element_id))).lower()
    patterns = trafilatura.readability_lxml.REGEXES
    return bool(patterns["unlikelyCandidatesRe"].search(names)) and not patterns["okMaybeItsACandidateRe"].search(names)
