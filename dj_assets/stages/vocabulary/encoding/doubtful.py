"""Finds the texts for which gigatoken might give other ids than `tokenizers` does."""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray

FIRST_RARE_CHARACTER = 0x40000
"""From here on Unicode has only tags, variation selectors and private use. All of those count as doubtful."""
SURROGATES = slice(0xD800, 0xE000)
FIRST_NON_ASCII_BYTE = 0x80
FIRST_LEADING_BYTE = 0xC0
"""In UTF-8, each character that is not ASCII has exactly one byte from this one up."""


class DoubtfulTexts:
    """A text is doubtful if it has one of some strings, or a character that is not ASCII and matches a pattern."""

    def __init__(self, character_pattern: str, strings: list[str]) -> None:
        self._is_doubtful_character = _character_table(character_pattern)
        self._strings = strings

    def find(self, texts: pa.Array) -> NumpyArray:
        """Return whether each text is doubtful."""
        is_doubtful = np.zeros(len(texts), bool)
        is_doubtful[self._rows_with_doubtful_characters(texts)] = True
        if self._strings:
            is_doubtful |= pl.Series(texts).str.contains_any(self._strings).to_numpy()
        return is_doubtful

    def _rows_with_doubtful_characters(self, texts: pa.Array) -> NumpyArray:
        """Most text is mostly ASCII, so looking up just the other characters is far quicker than a search."""
        data = arrays.value_bytes(texts)
        non_ascii = _code_points(data[data >= FIRST_NON_ASCII_BYTE].tobytes().decode())
        is_doubtful = self._is_doubtful_character.take(non_ascii, mode="clip")
        if not is_doubtful.any():
            return np.empty(0, np.int64)
        offsets = arrays.offsets(texts)
        positions = offsets[0] + np.flatnonzero(data >= FIRST_LEADING_BYTE)[is_doubtful]
        rows: NumpyArray = np.searchsorted(offsets, positions, "right") - 1
        return rows


def _character_table(pattern: str) -> NumpyArray:
    """Return whether each code point is doubtful. The last entry stands for all that follow it."""
    code_points = np.arange(FIRST_RARE_CHARACTER, dtype="<u4")
    code_points[SURROGATES] = 0
    matches = pl.Series([code_points.tobytes().decode("utf-32-le")]).str.extract_all(f"{pattern}+")
    table = np.zeros(FIRST_RARE_CHARACTER + 1, bool)
    table[_code_points("".join(matches[0]))] = True
    table[FIRST_RARE_CHARACTER] = True
    return table


def _code_points(text: str) -> NumpyArray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
