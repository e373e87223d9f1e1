"""Two cleaners of white space, whose names are easily confused.

`normalize_whitespace` tidies the layout. `whitespace_normalization` does the same as its counterpart in Data-Juicer,
another tool for cleaning data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.filters.base import BatchCleaner
from dj_assets.text.char_classes import PYTHON_SPACES
from dj_assets.text.code_blocks import split_at_code_blocks

if TYPE_CHECKING:
    import polars as pl


UNUSUAL_SPACES = "\t\x84\xa0\u202f\u205f\u2060\u3000\ufffc" + "".join(map(chr, range(0x2000, 0x200E)))
"""What Data-Juicer replaces by a plain space. That includes some characters of no width."""


class NormalizeWhitespace(BatchCleaner):
    """Make each run of spaces one plain space, trim every line, and leave at most one blank line in a row.

    The spaces and blank lines in Markdown's fenced code blocks are left as they are.
    """

    name = "normalize_whitespace"
    version = 2

    def rewrite(self, texts: pl.Series) -> pl.Series:
        texts = texts.str.replace_all(r"\r\n?|[\u0085\u2028\u2029]", "\n")
        tidied = _tidy_spaces(texts).str.strip_chars()
        positions = texts.str.contains("```|~~~").arg_true()
        if len(positions) == 0:
            return tidied
        return tidied.scatter(positions, _tidy_around_code(texts.gather(positions)))


def _tidy_spaces(texts: pl.Series) -> pl.Series:
    # Each pattern matches only what has to change: rewriting every single space is several times slower.
    return (
        texts.str.replace_all(r"[^\S\n]{2,}|[^\S\n ]", " ")
        .str.replace_all(r" \n ?|\n ", "\n")
        .str.replace_all(r"\n{3,}", "\n\n")
    )


def _tidy_around_code(texts: pl.Series) -> list[str]:
    import polars as pl

    parts_by_text = [split_at_code_blocks(text) for text in texts]
    prose = pl.Series([part for parts in parts_by_text for part in parts[::2]], dtype=pl.String)
    tidied_prose = iter(_tidy_spaces(prose))
    new_texts = []
    for parts in parts_by_text:
        parts[::2] = [next(tidied_prose) for _ in parts[::2]]
        parts[0] = parts[0].lstrip()
        new_texts.append("".join(parts).rstrip())
    return new_texts


class WhitespaceNormalization(BatchCleaner):
    """Trim the text, and make each tab and unusual space a plain one, as Data-Juicer does. Spaces are not merged."""

    name = "whitespace_normalization"

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import translate

        return translate(texts.str.strip_chars(PYTHON_SPACES), dict.fromkeys(UNUSUAL_SPACES, " "))
