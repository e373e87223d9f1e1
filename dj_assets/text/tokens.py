"""Words and punctuation marks as separate tokens, near to how spaCy cuts English.

The thresholds of Gopher and FineWeb were tuned on such tokens, where `(don't!)` is five.
"""

from functools import cache

import numpy as np

from dj_assets.columnar.arrays import Array
from dj_assets.kernels import helper, kernel
from dj_assets.text.characters import POINTS, members
from dj_assets.text.spans import Spans

LETTER, DIGIT, UPPER, PREFIX, SUFFIX, AFTER_NUMBER, JOINER, OPERATOR, SYMBOL, APOSTROPHE = (1 << n for n in range(10))
_MARKS = r"""…,:;!?¿؟¡()\[\]{}<>_#*&。？！，、；：～·।،۔؛٪'"”“`‘´’‚„»«「」『』（）〔〕【】《》〈〉—–\p{So}"""
FLAGS = {
    LETTER: r"\p{L}",
    DIGIT: "0-9",
    UPPER: r"\p{Lu}",
    PREFIX: rf"{_MARKS}§%=+\p{{Sc}}",
    SUFFIX: _MARKS,
    AFTER_NUMBER: r"%+\p{Sc}",
    JOINER: r"\-–—~:<>=/",
    OPERATOR: r"\-+*^",
    SYMBOL: r"…\p{So}",
    APOSTROPHE: "'’",
}
DOT, COMMA, COLON, SLASH, SMALL_N, SMALL_T = map(ord, ".,:/nt")


@cache
def _flags() -> Array:
    flags = np.zeros(POINTS, np.uint16)
    for flag, characters in FLAGS.items():
        flags[members(characters) > 0] |= flag
    return flags


def tokens_of(chunks: Spans) -> Spans:
    points = chunks.characters.points
    starts, ends = (np.empty(len(points), np.int32) for _ in range(2))
    cuts, bounds = np.zeros(len(points) + 1, np.uint8), np.zeros(len(chunks.bounds), np.int64)
    _tokenize(points, chunks.bounds, chunks.starts, chunks.ends, _flags(), cuts, starts, ends, bounds)
    return Spans(chunks.characters, bounds, starts[: bounds[-1]], ends[: bounds[-1]])


@helper
def _dots(points: Array, at: int, stop: int, step: int) -> int:
    count = 0
    while at + count * step != stop and points[at + count * step] == DOT:
        count += 1
    return count


@helper
def _suffix(points: Array, flags: Array, start: int, end: int) -> int:
    """The length of the token to take off the end, or 0."""
    last, before = flags[points[end - 1]], flags[points[end - 2]]
    if last & SUFFIX or (last & AFTER_NUMBER and before & DIGIT):
        return 1
    if points[end - 1] == DOT:
        dots = _dots(points, end - 1, start - 1, -1)
        is_initial = before & LETTER and (end - start == 2 or points[end - 3] == DOT)
        return 0 if dots == 1 and is_initial else dots
    if end - start > 2 and last & LETTER and before & APOSTROPHE:
        if points[end - 1] == SMALL_T:
            return 3 if points[end - 3] == SMALL_N else 0
        return 2
    return 3 if end - start > 3 and last & before & LETTER and flags[points[end - 3]] & APOSTROPHE else 0


@helper
def _is_address(points: Array, flags: Array, start: int, end: int) -> bool:
    has_dot = False
    for at in range(start + 1, end - 1):
        if points[at] == SLASH:
            return bool(has_dot or points[at - 1] == COLON)
        has_dot |= points[at] == DOT and flags[points[at + 1]] & (LETTER | UPPER) == LETTER
    return has_dot


@helper
def _infix(points: Array, flags: Array, at: int, end: int) -> int:
    """The length of the token that starts here, inside a word, or 0."""
    before, here, after = flags[points[at - 1]], flags[points[at]], flags[points[at + 1]]
    if points[at] == DOT:
        dots = _dots(points, at, end, 1)
        return dots if dots > 1 or (before & (LETTER | UPPER) == LETTER and after & UPPER) else 0
    joins_words = here & JOINER and before & (LETTER | DIGIT) and after & LETTER
    joins_numbers = here & OPERATOR and before & after & DIGIT
    return (
        1 if here & SYMBOL or joins_words or joins_numbers or (points[at] == COMMA and before & after & LETTER) else 0
    )


@helper
def _mark_cuts(points: Array, flags: Array, start: int, end: int, cuts: Array) -> None:
    while end - start > 1:
        dots = _dots(points, start, end, 1)
        if dots < 2 and not flags[points[start]] & PREFIX:
            break
        start += max(dots, 1)
        cuts[start] = 1
    while end - start > 1:
        length = _suffix(points, flags, start, end)
        if not length:
            break
        end -= length
        cuts[end] = 1
    if not _is_address(points, flags, start, end):
        at = start + 1
        while at < end - 1:
            length = _infix(points, flags, at, end)
            if length:
                cuts[at] = cuts[at + length] = 1
            at += max(length, 1)


@kernel(interpreted_rate=2_000_000)
def _tokenize(
    points: Array,
    texts: Array,
    firsts: Array,
    lasts: Array,
    flags: Array,
    cuts: Array,
    starts: Array,
    ends: Array,
    bounds: Array,
) -> None:
    count = 0
    for text in range(len(texts) - 1):
        for chunk in range(texts[text], texts[text + 1]):
            start, end, shared = firsts[chunk] + 0, lasts[chunk] + 0, LETTER
            for point in points[start:end]:
                shared &= flags[point]
            if not shared:
                _mark_cuts(points, flags, start, end, cuts)
                for at in range(start + 1, end):
                    if cuts[at]:
                        starts[count], ends[count] = start, at
                        count += 1
                        start = at
            starts[count], ends[count] = start, end
            count += 1
        bounds[text + 1] = count
