"""Evaluates one of trafilatura's XPath expressions on only the elements that might match it.

These expressions look for words in attributes, as in `.//*[self::div or self::p][re:test(@class, 'menu|footer')]`.
libxml2 takes several microseconds for each element of the page, and calls back into Python for each regular expression.
Here a quicker search finds the few elements whose attributes have any of the words, and the expression decides on each.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from lxml.etree import XPath

NAMESPACES = {"re": "http://exslt.org/regular-expressions"}
TAG_TEST = re.compile(r"\.//\*\[(self::\w+(?: or self::\w+)*)\]")
"""The first predicate, if it lists the tags that may match."""
WHOLE_TAG = re.compile(r"\.//(\w+)\|")
"""A branch of a union that takes all elements with one tag."""
ATTRIBUTE_TEST = re.compile(
    r"""(?P<is_regex>re:test\()?
    (?P<names>@[\w-]+(?:\|@[\w-]+)?)
    (?P<translated>,\ ?'\w+',\ ?'\w+'\))?
    (?:=|,\ )'(?P<text>[^']*)'
    (?P<ignores_case>,\ 'i')?""",
    re.VERBOSE,
)
"""A comparison of attributes with a text, by `=`, `contains`, `starts-with` or `re:test`."""
PRESENCE_TEST = re.compile(r"\s@([\w-]+) or\s")


class NarrowedXPath:
    """Stands in for an expression that finds descendants, each of which passes one of the tests above."""

    def __init__(self, original: XPath, only_first: bool = False) -> None:
        self.original = original
        self._only_first = only_first
        path = original.path
        tag_test = TAG_TEST.search(path)
        self._tags = re.findall(r"self::(\w+)", tag_test[1]) if tag_test else ["*"]
        self._whole_tags = frozenset(WHOLE_TAG.findall(path))
        self._pattern_by_attribute = _patterns_by_attribute(path)
        # In a predicate, `.//` follows an opening bracket and a name comes next. That one has to stay.
        self._test_element = XPath(re.sub(r"(?<!not\()\.//", "self::", path), namespaces=NAMESPACES)

    def __call__(self, tree: Any) -> list[Any]:
        matches = []
        for element in self._candidates(tree):
            if self._test_element(element):
                matches.append(element)
                if self._only_first:
                    break
        return matches

    def _candidates(self, tree: Any) -> Iterator[Any]:
        # A page has the same classes many times.
        searches = [(name, cache(pattern.search)) for name, pattern in self._pattern_by_attribute.items()]
        whole_tags = self._whole_tags
        for element in tree.iterdescendants(self._tags):
            if whole_tags and element.tag in whole_tags:
                yield element
                continue
            for name, search in searches:
                value = element.get(name)
                if value is not None and search(value):
                    yield element
                    break


def _patterns_by_attribute(path: str) -> dict[str, re.Pattern[str]]:
    """Return a pattern for each attribute, which is found in any value that passes one of the expression's tests."""
    alternatives: dict[str, dict[str, None]] = defaultdict(dict)
    for test in ATTRIBUTE_TEST.finditer(path):
        pattern = test["text"] if test["is_regex"] else re.escape(test["text"])
        if test["translated"] or test["ignores_case"]:
            pattern = f"(?i:{pattern})"
        for name in test["names"].split("|"):
            alternatives[name.removeprefix("@")][pattern] = None
    for name in PRESENCE_TEST.findall(path):
        alternatives[name][""] = None
    return {name: re.compile("|".join(patterns)) for name, patterns in alternatives.items()}
