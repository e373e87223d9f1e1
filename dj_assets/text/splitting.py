"""The ways of cutting texts into *spans*, which are parts such as lines and words, held as positions.

Each way is a `Splitter`. It runs a kernel, which is a loop over arrays that Numba compiles.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.kernels.instructions import lowest_bit, unsigned
from dj_assets.text import char_classes
from dj_assets.text.characters import CODE_POINT_COUNT, Characters, membership_table
from dj_assets.text.spans import Spans

# The roles that a character can have.
ORDINARY = 0
TRIMMED = 1  # It is left off the ends of a span, and kept inside one.
ENDS_SPAN = 2  # The span ends after the last such character in a row.
SEPARATOR = 3
STANDS_ALONE = 4
STARTS_SPAN = 5

# The states that `_split` can be in after a character. Each is also where its byte starts in a row of transitions.
OUTSIDE = 0  # No span is open.
AFTER_ORDINARY = 8
AFTER_TRIMMED = 16  # A span is open, but may have ended already.
AFTER_ENDING = 24  # The open span takes only more characters that have the role ENDS_SPAN.
AFTER_ALONE = 32
STATE_MASK = 0b111000

# The events that can happen just before a character, as bits that are added to the state after it.
MAY_END = 0b01  # The span ends here, unless it has a later such event.
STARTS = 0b10
EVENT_BITS = 2
EVENT_MASK = MAY_END | STARTS
CHARACTERS_PER_BLOCK = 31
"""How many characters' events fit in one integer."""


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
        edges = np.empty((2, len(characters.code_points) + 1), np.int32)
        ends, starts = edges
        bounds = np.zeros(len(characters.bounds), np.int64)
        roles = _role_table(self)
        if self == LINES:
            _split_lines(characters.code_points, characters.bounds, roles, starts, ends, bounds)
        else:
            _split(characters.code_points, characters.bounds, roles, _transitions(), edges.ravel(), bounds)
        filled = slice(1, bounds[-1] + 1)
        return Spans(characters, bounds, starts[filled], ends[filled])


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
PIECES = Splitter(at=" ", trim=char_classes.SPECIAL)
"""The same for a text that is a tokenizer's pieces with spaces between them."""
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


def _next_state(state: int, role: int) -> int:
    """Return the state after a character that has this role, plus the events before that character."""
    is_open = state in (AFTER_ORDINARY, AFTER_TRIMMED) or (state == AFTER_ENDING and role == ENDS_SPAN)
    may_end = 0 if state in (OUTSIDE, AFTER_TRIMMED) else MAY_END
    if role == SEPARATOR:
        return OUTSIDE + may_end
    if role == TRIMMED:
        return (AFTER_TRIMMED if is_open else OUTSIDE) + may_end
    if role == STANDS_ALONE:
        return AFTER_ALONE + may_end + STARTS
    new_state = AFTER_ENDING if role == ENDS_SPAN else AFTER_ORDINARY
    if is_open and role != STARTS_SPAN:
        return new_state
    return new_state + may_end + STARTS


@cache
def _transitions() -> NumpyArray:
    """Return an integer for each role, which has `_next_state` of each state as one of its bytes."""
    states = (OUTSIDE, AFTER_ORDINARY, AFTER_TRIMMED, AFTER_ENDING, AFTER_ALONE)
    roles = range(STARTS_SPAN + 1)
    return np.array([sum(_next_state(state, role) << state for state in states) for role in roles], np.int64)


@kernel(interpreted_rate=2_500_000)
def _split(
    code_points: NumpyArray,
    text_bounds: NumpyArray,
    roles: NumpyArray,
    transitions: NumpyArray,
    edges: NumpyArray,
    bounds: NumpyArray,
) -> None:
    """Fill the `bounds` of a `Spans`, and the two halves of `edges` with its ends and its starts, each from index 1.

    A branch at the end of each word would be mispredicted, and cost more than all the rest. So a state machine notes
    the events of a block of characters as bits, and a second loop goes through those.
    """
    half = len(edges) // 2
    count = 0
    for text in range(len(text_bounds) - 1):
        text_end = text_bounds[text + 1]
        state = OUTSIDE
        for block_start in range(text_bounds[text], text_end, CHARACTERS_PER_BLOCK):
            block = code_points[block_start : min(block_start + CHARACTERS_PER_BLOCK, text_end)]
            events = 0
            for index in range(len(block)):
                state = transitions[roles[block[index]]] >> (state & STATE_MASK)
                events |= (state & EVENT_MASK) << (EVENT_BITS * index)
            while events:
                bit = lowest_bit(events)
                events &= events - 1
                is_start = bit & 1
                count += is_start
                edges[unsigned(is_start * half + count)] = block_start + (bit >> 1)
        if (transitions[SEPARATOR] >> (state & STATE_MASK)) & MAY_END:
            edges[count] = text_end
        bounds[text + 1] = count


@kernel(interpreted_rate=10_000_000)
def _split_lines(
    code_points: NumpyArray,
    text_bounds: NumpyArray,
    roles: NumpyArray,
    starts: NumpyArray,
    ends: NumpyArray,
    bounds: NumpyArray,
) -> None:
    """Do the work of `_split` where the only role is SEPARATOR, and that is so rare that a branch costs little."""
    count = 0
    for text in range(len(text_bounds) - 1):
        position = text_bounds[text]
        text_end = text_bounds[text + 1]
        while position < text_end:
            start = position
            while position < text_end and roles[code_points[unsigned(position)]] == ORDINARY:
                position += 1
            if position > start:
                count += 1
                starts[count] = start
                ends[count] = position
            position += 1
        bounds[text + 1] = count
