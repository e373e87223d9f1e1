"""Shows the words in which a duplicate differs from its survivor, the document that was kept in its place.

Quoting both would not help, because their first lines usually look the same.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from dj_assets.panels.examples import MAX_TEXT_CHARS, Example

WORD = re.compile(r"(?:[\u0e00-\u0eff\u3040-\u9fff]|\w+|\S)\s*")
"""A word with the space after it. In scripts without spaces, each character counts as a word."""
MAX_WORDS_COMPARED = 2000
"""Only this many words at the start of each document are compared, because comparing is slow."""
CONTEXT_WORDS = 8
"""How many words are shown at each end of a long unchanged stretch."""
MAX_FRAGMENT_CHARS = 300
MAX_TOTAL_CHARS = 1200
"""No further change is shown once the fragments have more characters than this."""


class Fragment(NamedTuple):
    kind: Literal["same", "removed", "added", "gap", "note"]
    """A gap stands for text that is left out. A note is a sentence of the report's, from neither document."""
    text: str


GAP = Fragment("gap", " … ")


def describe_differences(survivor: Example, duplicate: Example) -> list[Fragment]:
    """Return the changed words with some context, or a single note if no words were found to differ."""
    survivor_words = WORD.findall(survivor.texts["text"])
    duplicate_words = WORD.findall(duplicate.texts["text"])
    is_truncated = max(survivor.lengths["text"], duplicate.lengths["text"]) > MAX_TEXT_CHARS
    is_partly_compared = is_truncated or max(len(survivor_words), len(duplicate_words)) > MAX_WORDS_COMPARED

    edits = SequenceMatcher(None, _comparable(survivor_words), _comparable(duplicate_words)).get_opcodes()
    if is_partly_compared and len(edits) > 1 and edits[-1][0] != "equal":
        edits.pop()  # The last edit may show no more than where each text was cut off.
    if all(operation == "equal" for operation, *_ in edits):
        return [Fragment("note", _note_on_equal_words(survivor, duplicate, is_truncated, is_partly_compared))]

    fragments: list[Fragment] = []
    for operation, survivor_start, survivor_end, duplicate_start, duplicate_end in edits:
        if sum(len(fragment.text) for fragment in fragments) > MAX_TOTAL_CHARS:
            return [*fragments, GAP]
        if operation == "equal":
            fragments += _unchanged(duplicate_words[duplicate_start:duplicate_end])
        else:
            fragments += _changed("removed", survivor_words[survivor_start:survivor_end])
            fragments += _changed("added", duplicate_words[duplicate_start:duplicate_end])
    return fragments


def _comparable(words: Sequence[str]) -> list[str]:
    return [word.rstrip() for word in words[:MAX_WORDS_COMPARED]]


def _note_on_equal_words(survivor: Example, duplicate: Example, is_truncated: bool, is_partly_compared: bool) -> str:
    if survivor.texts["text"] == duplicate.texts["text"] and not is_truncated:
        return "The same text."
    if not is_partly_compared:
        return "The same, apart from whitespace."
    return (
        f"Its start has the same words. It has {duplicate.lengths['text']:,} characters,"
        f" and the survivor {survivor.lengths['text']:,}."
    )


def _unchanged(words: Sequence[str]) -> list[Fragment]:
    """Show a short stretch whole, and only the ends of a long one."""
    if len(words) <= 3 * CONTEXT_WORDS:
        return [Fragment("same", "".join(words)[:MAX_FRAGMENT_CHARS])]
    start = "".join(words[:CONTEXT_WORDS])[:MAX_FRAGMENT_CHARS]
    end = "".join(words[-CONTEXT_WORDS:])[-MAX_FRAGMENT_CHARS:]
    return [Fragment("same", start), GAP, Fragment("same", end)]


def _changed(kind: Literal["removed", "added"], words: Sequence[str]) -> list[Fragment]:
    text = "".join(words)
    if not text:
        return []
    if len(text) > MAX_FRAGMENT_CHARS:
        return [Fragment(kind, text[:MAX_FRAGMENT_CHARS]), GAP]
    return [Fragment(kind, text)]
