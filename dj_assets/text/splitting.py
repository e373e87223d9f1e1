"""The ways of cutting texts into *spans*, which are parts such as lines and words, held as positions.

Each way is a `Splitter`. They all run the kernel `_split`, a loop over arrays that Numba compiles.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.text import char_classes
from dj_assets.text.characters import CODE_POINT_COUNT, Characters, membership_table
from dj_assets.text.spans import Spans

# The roles that a character can have. `_split` relies on their order: from SEPARATOR on, they end the span before.
ORDINARY = 0
TRIMMED = 1  # It is left off the ends of a span, and kept inside one.
ENDS_SPAN = 2  # The span ends after the last such character in a row.
SEPARATOR = 3
STANDS_ALONE = 4
STARTS_SPAN = 5


class Splitter(NamedTuple):
    """A way of cutting texts into spans, none of them empty. Call it on the texts' characters.

    Its strings are character classes: what could stand between the brackets of a regular expression.
    """

    at: str = ""
    """The characters that separate spans, and belong to none."""
    trim: str = ""
    """The characters that are left off both ends of a span."""
    alone: str = ""
    """The characters that are each a span by themselves."""
    by_script: bool = False
    """Also cut scripts that have no spaces: Chinese characters and hiragana one by one, and Thai and its neighbours
    near syllables. Each cut follows from the characters beside it, so an edit moves no cut further on."""

    def __call__(self, characters: Characters) -> Spans:
        # There is room for a span at every character, but unused pages take no memory.
        starts = np.empty(len(characters.code_points), np.int32)
        ends = np.empty(len(characters.code_points), np.int32)
        bounds = np.zeros(len(characters.bounds), np.int64)
        _split(characters.code_points, characters.bounds, _role_table(self), starts, ends, bounds)
        span_count = bounds[-1]
        return Spans(characters, bounds, starts[:span_count], ends[:span_count])


WHOLE_TEXT = Splitter()
LINES = Splitter(at=char_classes.LINE_BREAK)
CLAUSES = Splitter(at=r"\p{P}", trim=char_classes.SPACE)
"""The text between punctuation marks."""
CHARACTERS = Splitter(alone=r"\s\S")
"""Each character by itself: the class matches white space and everything else."""
CHUNKS = Splitter(at=char_classes.SPACE, by_script=True)
"""Words with their punctuation still attached."""
WORDS = Splitter(at=char_classes.SPACE, trim=r"^\p{L}\p{M}", by_script=True)
"""Words from their first letter to their last, so a number is not a word."""
WORDS_AND_NUMBERS = Splitter(at=char_classes.SPACE, trim=r"^\p{L}\p{M}\p{N}", by_script=True)
WORDS_WITH_SYMBOLS = Splitter(at=char_classes.SPACE, trim=r"\p{P}--[#%&*@]", alone=r"\p{So}", by_script=True)
"""Words that keep their symbols, such as `18+` and `c#`. An emoji is a word."""
DATA_JUICER_WORDS = Splitter(at=r" \n\t", trim=char_classes.SPECIAL)
"""Words as Data-Juicer, another tool for cleaning data, cuts them without a tokenizer."""
TERMS = Splitter(at=r"^\p{L}\p{M}\p{N}", by_script=True)
"""Unbroken stretches of letters and digits, for comparing texts whatever their punctuation and layout."""


@cache
def _role_table(splitter: Splitter) -> NumpyArray:
    """Return the role of every code point. Where classes overlap, the one that is assigned later wins."""
    assignments = [(STANDS_ALONE, splitter.alone)]
    if splitter.by_script:
        assignments += [
            (STANDS_ALONE, char_classes.WORD_BY_ITSELF),
            (STARTS_SPAN, char_classes.STARTS_SYLLABLE),
            (ENDS_SPAN, char_classes.ENDS_SYLLABLE),
        ]
    assignments += [(TRIMMED, splitter.trim), (SEPARATOR, splitter.at)]
    roles = np.full(CODE_POINT_COUNT, ORDINARY, np.uint8)
    for role, char_class in assignments:
        if char_class:
            roles[membership_table(char_class) > 0] = role
    return roles


@kernel(interpreted_rate=5_000_000)
def _split(
    code_points: NumpyArray,
    text_bounds: NumpyArray,
    roles: NumpyArray,
    starts: NumpyArray,
    ends: NumpyArray,
    bounds: NumpyArray,
) -> None:
    """Fill the `starts`, `ends` and `bounds` of a `Spans`."""
    count = 0
    for text in range(len(text_bounds) - 1):
        position = text_bounds[text]
        text_end = text_bounds[text + 1]
        while position < text_end:
            role = roles[code_points[position]]
            position += 1
            if role == SEPARATOR or role == TRIMMED:  # noqa: SIM109 (a tuple is slower here)
                continue
            starts[count] = position - 1
            span_end = position
            while position < text_end and role != STANDS_ALONE:
                previous_role = role
                role = roles[code_points[position]]
                if role >= SEPARATOR or (previous_role == ENDS_SPAN and role != ENDS_SPAN):
                    break
                position += 1
                if role != TRIMMED:
                    span_end = position
            ends[count] = span_end
            count += 1
        bounds[text + 1] = count
