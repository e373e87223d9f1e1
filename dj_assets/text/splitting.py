"""The ways of cutting a text into spans."""

from functools import cache
from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import Array
from dj_assets.kernels import kernel
from dj_assets.text import classes
from dj_assets.text.characters import POINTS, Characters, members
from dj_assets.text.spans import Spans

INNER, TRIM, CLOSES, BREAK, ALONE, OPENS = range(6)
"""From `BREAK` on, a character ends the span before it."""


class Split(NamedTuple):
    """Each of these is a class of characters. No span is empty."""

    at: str = ""
    trim: str = ""
    """Left off both ends of a span."""
    alone: str = ""
    by_script: bool = False
    """Cut scripts that have no spaces: Chinese characters and hiragana one by one, and Thai and its neighbours near
    syllables. Each cut follows from the characters beside it, so an edit moves none further on."""

    def __call__(self, characters: Characters) -> Spans:
        starts, ends = (np.empty(len(characters.points), np.int32) for _ in range(2))  # Unused pages take no memory.
        bounds = np.zeros(len(characters.bounds), np.int64)
        _split(characters.points, characters.bounds, _roles(self), starts, ends, bounds)
        return Spans(characters, bounds, starts[: bounds[-1]], ends[: bounds[-1]])


WHOLE = Split()
LINES = Split(at=classes.LINE_BREAK)
CLAUSES = Split(at=r"\p{P}", trim=classes.SPACE)
CHARACTERS = Split(alone=r"\s\S")
CHUNKS = Split(at=classes.SPACE, by_script=True)
WORDS = Split(at=classes.SPACE, trim=r"^\p{L}\p{M}", by_script=True)
WORDS_AND_NUMBERS = Split(at=classes.SPACE, trim=r"^\p{L}\p{M}\p{N}", by_script=True)
WITH_SYMBOLS = Split(at=classes.SPACE, trim=r"\p{P}--[#%&*@]", alone=r"\p{So}", by_script=True)
"""For words such as `18+` and `c#`."""
SPACED_WORDS = Split(at=r" \n\t", trim=classes.SPECIAL)
"""Data-Juicer's words."""
TERMS = Split(at=r"^\p{L}\p{M}\p{N}", by_script=True)
"""Runs of letters and digits, for comparing texts whatever their punctuation and layout."""


@cache
def _roles(split: Split) -> Array:
    scripts = {ALONE: classes.WORD_BY_ITSELF, OPENS: classes.STARTS_SYLLABLE, CLOSES: classes.ENDS_SYLLABLE}
    roles = np.full(POINTS, INNER, np.uint8)
    given = [(ALONE, split.alone), *(scripts.items() if split.by_script else ()), (TRIM, split.trim), (BREAK, split.at)]
    for role, characters in given:
        if characters:
            roles[members(characters) > 0] = role
    return roles


@kernel(interpreted_rate=5_000_000)
def _split(points: Array, texts: Array, roles: Array, starts: Array, ends: Array, bounds: Array) -> None:
    count = 0
    for text in range(len(texts) - 1):
        at, end = texts[text], texts[text + 1]
        while at < end:
            role = roles[points[at]]
            at += 1
            if role == BREAK or role == TRIM:  # noqa: SIM109 (a tuple is slower here)
                continue
            starts[count], last = at - 1, at
            while at < end and role != ALONE:
                previous, role = role, roles[points[at]]
                if role >= BREAK or (previous == CLOSES and role != CLOSES):
                    break
                at += 1
                if role != TRIM:
                    last = at
            ends[count] = last
            count += 1
        bounds[text + 1] = count
