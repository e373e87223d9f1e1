"""Finds the pages whose unclosed tags would fill the memory of an HTML5 parser.

Such a parser copies each *formatting* tag that is still open, such as `<font>`, into every later paragraph. So 40 KB of
them can take a gigabyte. The parser has no limit to set, and the copies are estimated from the page's tags beforehand.
"""

import re
from collections import defaultdict

NODE_BYTES = 200
"""What an element or an attribute takes, besides its text."""
MAX_BYTES = 100_000_000
MAX_BYTES_PER_CHARACTER = 100
"""The copies may take `MAX_BYTES`, and this much more for each character of the page."""
MAX_EQUAL_TAGS = 3
"""The parser keeps only this many open tags that have the same name and attributes."""

_STYLES = "b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_LONG_LINK = r"a(?=\s[^>]{300})"
"""Only one link is open at a time, so a short one costs little."""
COSTLY_START_TAG = re.compile(rf"<(?=[abcefinstu])(?:{_STYLES}|{_LONG_LINK})(?=[\s/>])[^>]*", re.IGNORECASE | re.ASCII)
"""Looking at the first letter beforehand only saves time."""
TAG = re.compile(rf"<(/?)({_STYLES}|a|table|td|th)(?=[\s/>])[^>]*", re.IGNORECASE | re.ASCII)


def has_too_many_unclosed_tags(html: str, tag_count: int) -> bool:
    """`tag_count` is the number of `<` in the page."""
    limit = MAX_BYTES + MAX_BYTES_PER_CHARACTER * len(html)
    # Nearly every page would be within the limit even if it closed no tag, and that is quicker to tell.
    if sum(map(_copy_bytes, COSTLY_START_TAG.findall(html))) * tag_count <= limit:
        return False
    return _bytes_of_all_copies(html) > limit


def _copy_bytes(tag: str) -> int:
    return len(tag) + NODE_BYTES * len(tag.split())


def _bytes_of_all_copies(html: str) -> int:
    """Return what the copies take if any tag starts a paragraph. Nothing is copied into a table's cell or out of it."""
    scopes = [_OpenTags()]
    total = 0
    position = 0
    for tag in TAG.finditer(html):
        total += scopes[-1].copy_bytes * html.count("<", position, tag.start())
        position = tag.end()
        is_end, name = tag[1], tag[2].lower()
        if name == "table" and not is_end:
            scopes.append(_OpenTags())
        elif name in ("table", "td", "th"):
            if len(scopes) > 1:
                scopes[-1:] = [] if name == "table" else [_OpenTags()]
        elif is_end:
            scopes[-1].close(name)
        else:
            scopes[-1].open(name, tag[0])
    return total + scopes[-1].copy_bytes * html.count("<", position)


class _OpenTags:
    def __init__(self) -> None:
        self.copy_bytes = 0
        """What one copy of them all takes."""
        self._tags_by_name: dict[str, list[str]] = defaultdict(list)
        self._counts: dict[str, int] = defaultdict(int)

    def open(self, name: str, tag: str) -> None:
        if name == "a":
            self.close(name)
        if self._counts[tag] < MAX_EQUAL_TAGS:
            self._counts[tag] += 1
            self._tags_by_name[name].append(tag)
            self.copy_bytes += _copy_bytes(tag)

    def close(self, name: str) -> None:
        if tags := self._tags_by_name[name]:
            tag = tags.pop()
            self._counts[tag] -= 1
            self.copy_bytes -= _copy_bytes(tag)
