"""Cuts words and punctuation marks into separate tokens, nearly as spaCy cuts English.

The thresholds of the Gopher and FineWeb filters were tuned on such tokens, of which `(don't!)` has five. As in spaCy,
the text is first cut at spaces into *chunks*. Each chunk's prefixes and suffixes, such as brackets, then become tokens.
What is left, unless it is a web address, is cut at its infixes, such as the hyphen in `well-known`.

A function marked `@kernel` is a loop over arrays that Numba compiles. In one, `+ 0` widens an array's item to 64 bits.
"""

from functools import cache

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel, kernel_helper
from dj_assets.text.characters import CODE_POINT_COUNT, membership_table
from dj_assets.text.spans import Spans

# The flags that a character can have.
LETTER = 1 << 0
DIGIT = 1 << 1
UPPER = 1 << 2
PREFIX = 1 << 3  # It is cut off the start of a chunk.
SUFFIX = 1 << 4  # It is cut off the end.
AFTER_NUMBER = 1 << 5  # It is cut off the end if it follows a digit.
JOINER = 1 << 6  # It is an infix between words.
OPERATOR = 1 << 7  # It is an infix between digits.
SYMBOL = 1 << 8  # It is an infix anywhere.
APOSTROPHE = 1 << 9

_MARKS = r"""…,:;!?¿؟¡()\[\]{}<>_#*&。？！，、；：～·।،۔؛٪'"”“`‘´’‚„»«「」『』（）〔〕【】《》〈〉—–\p{So}"""
CLASS_OF_FLAG = {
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

DOT = ord(".")
COMMA = ord(",")
COLON = ord(":")
SLASH = ord("/")
SMALL_N = ord("n")
SMALL_T = ord("t")


def tokenize(chunks: Spans) -> Spans:
    """Return the tokens of texts that have been cut at their spaces."""
    code_points = chunks.characters.code_points
    starts = np.empty(len(code_points), np.int32)
    ends = np.empty(len(code_points), np.int32)
    bounds = np.zeros(len(chunks.bounds), np.int64)
    is_cut = np.zeros(len(code_points) + 1, np.uint8)
    _tokenize(code_points, chunks.bounds, chunks.starts, chunks.ends, _flag_table(), is_cut, starts, ends, bounds)
    token_count = bounds[-1]
    return Spans(chunks.characters, bounds, starts[:token_count], ends[:token_count])


@cache
def _flag_table() -> NumpyArray:
    """Return the flags of every code point."""
    flags = np.zeros(CODE_POINT_COUNT, np.uint16)
    for flag, char_class in CLASS_OF_FLAG.items():
        flags[membership_table(char_class) > 0] |= flag
    return flags


@kernel_helper
def _count_dots(code_points: NumpyArray, start: int, stop: int, step: int) -> int:
    """Return how many dots there are in a row from `start` towards `stop`. `step` is 1 or -1."""
    count = 0
    while start + count * step != stop and code_points[start + count * step] == DOT:
        count += 1
    return count


@kernel_helper
def _is_lowercase(flags: int) -> bool:
    """Return whether these are the flags of a letter that is not a capital."""
    return (flags & (LETTER | UPPER)) == LETTER


@kernel_helper
def _suffix_length(code_points: NumpyArray, flags: NumpyArray, start: int, end: int) -> int:
    """Return the length of the token to cut off the end of a chunk of two or more characters, or 0."""
    last = flags[code_points[end - 1]]
    second_last = flags[code_points[end - 2]]
    if last & SUFFIX or (last & AFTER_NUMBER and second_last & DIGIT):
        return 1
    if code_points[end - 1] == DOT:
        dots = _count_dots(code_points, end - 1, start - 1, -1)
        if dots == 1 and second_last & LETTER and (end - start == 2 or code_points[end - 3] == DOT):
            return 0  # The dot belongs to an initial, as in "J." and "e.g."
        return dots
    if end - start > 2 and last & LETTER and second_last & APOSTROPHE:
        if code_points[end - 1] == SMALL_T:
            return 3 if code_points[end - 3] == SMALL_N else 0  # As in "n't".
        return 2  # As in "'s".
    if end - start > 3 and last & second_last & LETTER and flags[code_points[end - 3]] & APOSTROPHE:
        return 3  # As in "'ll".
    return 0


@kernel_helper
def _is_web_address(code_points: NumpyArray, flags: NumpyArray, start: int, end: int) -> bool:
    """Return whether the chunk has a dot before a lower-case letter, or `:/`, no later than its first slash."""
    has_domain = False
    for position in range(start + 1, end - 1):
        if code_points[position] == SLASH:
            return bool(has_domain or code_points[position - 1] == COLON)
        has_domain |= code_points[position] == DOT and _is_lowercase(flags[code_points[position + 1]])
    return has_domain


@kernel_helper
def _infix_length(code_points: NumpyArray, flags: NumpyArray, position: int, end: int) -> int:
    """Return the length of the token that starts at `position`, inside a chunk, or 0 if none does."""
    before = flags[code_points[position - 1]]
    here = flags[code_points[position]]
    after = flags[code_points[position + 1]]
    if code_points[position] == DOT:
        dots = _count_dots(code_points, position, end, 1)
        if dots > 1 or (_is_lowercase(before) and after & UPPER):  # An ellipsis, or the end of a sentence.
            return dots
        return 0
    if here & SYMBOL:
        return 1
    if here & JOINER and before & (LETTER | DIGIT) and after & LETTER:
        return 1
    if here & OPERATOR and before & after & DIGIT:
        return 1
    if code_points[position] == COMMA and before & after & LETTER:
        return 1
    return 0


@kernel_helper
def _mark_cuts(code_points: NumpyArray, flags: NumpyArray, start: int, end: int, is_cut: NumpyArray) -> None:
    """Set `is_cut` at each position in a chunk where a token starts."""
    while end - start > 1:
        dots = _count_dots(code_points, start, end, 1)
        if dots < 2 and not flags[code_points[start]] & PREFIX:
            break
        start += max(dots, 1)
        is_cut[start] = 1
    while end - start > 1:
        length = _suffix_length(code_points, flags, start, end)
        if not length:
            break
        end -= length
        is_cut[end] = 1
    if not _is_web_address(code_points, flags, start, end):
        position = start + 1
        while position < end - 1:
            length = _infix_length(code_points, flags, position, end)
            if length:
                is_cut[position] = 1
                is_cut[position + length] = 1
            position += max(length, 1)


@kernel(interpreted_rate=2_000_000)
def _tokenize(
    code_points: NumpyArray,
    chunk_bounds: NumpyArray,
    chunk_starts: NumpyArray,
    chunk_ends: NumpyArray,
    flags: NumpyArray,
    is_cut: NumpyArray,
    starts: NumpyArray,
    ends: NumpyArray,
    bounds: NumpyArray,
) -> None:
    """Fill the `starts`, `ends` and `bounds` of a `Spans`. `is_cut`, which has to be all zeros, is scratch space."""
    count = 0
    for text in range(len(chunk_bounds) - 1):
        for chunk in range(chunk_bounds[text], chunk_bounds[text + 1]):
            start = chunk_starts[chunk] + 0
            end = chunk_ends[chunk] + 0
            all_letters = LETTER
            for code_point in code_points[start:end]:
                all_letters &= flags[code_point]
            if not all_letters:
                _mark_cuts(code_points, flags, start, end, is_cut)
                for position in range(start + 1, end):
                    if is_cut[position]:
                        starts[count] = start
                        ends[count] = position
                        count += 1
                        start = position
            starts[count] = start
            ends[count] = end
            count += 1
        bounds[text + 1] = count
