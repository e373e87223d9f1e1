"""Finds Markdown's fenced code blocks, which lie between two lines of three or more backticks or tildes."""

import re
from itertools import pairwise

FENCE = re.compile(
    r"^[ \t>]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?(?P<marks>`{3,}+(?!.*`)|~{3,}+)(?P<label>.*)", re.MULTILINE
)
"""A line that opens or closes a block. It may be indented, quoted, or the first line of an item in a list."""


def split_at_code_blocks(text: str) -> list[str]:
    """Return the text's parts, which are prose and code by turns. The first and the last are prose, and may be empty.

    A block includes its fences. One that backticks open and nothing closes runs to the end, as in a reply that was cut
    off. A lone line of tildes is more likely an ornament, and opens no block.
    """
    edges = [0]
    opening = None
    for fence in FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence["marks"].startswith(opening["marks"]) and not fence["label"].strip():
            edges += [opening.start(), fence.end("marks")]
            opening = None
    if opening and opening["marks"].startswith("`"):
        edges += [opening.start(), len(text)]
    edges.append(len(text))
    return [text[start:end] for start, end in pairwise(edges)]
