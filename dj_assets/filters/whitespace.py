"""Two cleaners of white space, whose names are easily confused.

`normalize_whitespace` tidies the layout. `whitespace_normalization` does the same as its counterpart in Data-Juicer,
another tool for cleaning data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.filters.base import BatchCleaner, Cleaner
from dj_assets.text.char_classes import PYTHON_SPACES

if TYPE_CHECKING:
    import polars as pl


UNUSUAL_SPACES = "\t\x84\xa0\u202f\u205f\u2060\u3000\ufffc" + "".join(map(chr, range(0x2000, 0x200E)))
"""What Data-Juicer replaces by a plain space. That includes some characters of no width."""


class NormalizeWhitespace(Cleaner):
    """Make each run of spaces one plain space, trim every line, and leave at most one blank line in a row."""

    name = "normalize_whitespace"

    def clean(self, text: pl.Expr) -> pl.Expr:
        # Each pattern matches only what has to change: rewriting every single space is several times slower.
        return (
            text.str.replace_all(r"\r\n?|[\u0085\u2028\u2029]", "\n")
            .str.replace_all(r"[^\S\n]{2,}|[^\S\n ]", " ")
            .str.replace_all(r" \n ?|\n ", "\n")
            .str.replace_all(r"\n{3,}", "\n\n")
            .str.strip_chars()
        )


class WhitespaceNormalization(BatchCleaner):
    """Trim the text, and make each tab and unusual space a plain one, as Data-Juicer does. Spaces are not merged."""

    name = "whitespace_normalization"

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import translate

        return translate(texts.str.strip_chars(PYTHON_SPACES), dict.fromkeys(UNUSUAL_SPACES, " "))
