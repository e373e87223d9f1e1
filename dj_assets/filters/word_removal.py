"""Cleaners that remove some of a text's words. A word is whatever stands between spaces, tabs and line feeds."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from dj_assets.filters.base import Cleaner, within
from dj_assets.text.char_classes import SPECIAL
from dj_assets.values import StringList

if TYPE_CHECKING:
    import polars as pl

LEADING_SPECIAL = rf"\A[{SPECIAL}]+"
TRAILING_SPECIAL = rf"[{SPECIAL}]+\z"


class _WordRemover(Cleaner):
    @abstractmethod
    def is_removed(self, word: pl.Expr) -> pl.Expr:
        """Return the condition on a word, under which it goes."""

    def clean(self, text: pl.Expr) -> pl.Expr:
        import polars as pl

        # With spaces around them, tabs and line feeds are items of their own, which survive the words beside them.
        items = text.str.replace_many(["\n", "\t"], [" \n ", " \t "]).str.split(" ")
        item = pl.element()
        is_kept = (item == "\n") | (item == "\t") | ((item != "") & ~self.is_removed(item))
        text = items.list.eval(pl.when(is_kept).then(item)).list.join(" ", ignore_nulls=True)
        text = text.str.replace_all(r"[ \t]*\n[ \t\n]*", "\n").str.replace_all(r" ?\t[ \t]*", "\t")
        return text.str.strip_chars("\t\n")


def _trimmed_where(is_wanted: pl.Expr, word: pl.Expr) -> pl.Expr:
    """Return the wanted words without punctuation, digits and emoji at their ends, and null for the others."""
    import polars as pl

    return pl.when(is_wanted).then(word).str.replace(LEADING_SPECIAL, "").str.replace(TRAILING_SPECIAL, "")


class RemoveLongWords(_WordRemover):
    """Remove the words that are too long or too short. Empty lines and repeated spaces go too.

    A word that is too long only through the punctuation or the digits at its ends stays.
    """

    name = "remove_long_words"

    min_len: NonNegativeInt = 1
    """The fewest characters that a word may have."""
    max_len: PositiveInt | None = None
    """The most characters that a word may have, or `null` for no limit."""

    def is_removed(self, word: pl.Expr) -> pl.Expr:
        length = word.str.len_chars()
        if self.max_len is not None:
            length = _trimmed_where(length > self.max_len, word).str.len_chars().fill_null(length)
        return ~within(length, self.min_len, self.max_len)


class RemoveWordsWithSubstrings(_WordRemover):
    """Remove the words that have one of some strings in them. Empty lines and repeated spaces go too.

    The punctuation and the digits at a word's ends are not searched.
    """

    name = "remove_words_with_substrings"

    substrings: StringList = ("http", "www", ".com", "href", "//")
    """The strings to look for. Case matters."""

    def is_removed(self, word: pl.Expr) -> pl.Expr:
        import polars as pl

        substrings = pl.lit(list(self.substrings), pl.List(pl.String))
        return _trimmed_where(word.str.contains_any(substrings), word).str.contains_any(substrings).fill_null(False)
