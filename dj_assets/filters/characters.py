"""Filters on the characters that a text is made of.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt

from dj_assets.filters.base import BatchFilter, bounded
from dj_assets.text import char_classes

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class RatioFilter(BatchFilter):
    """The base of filters whose one signal, `ratio`, has to be within bounds."""

    min_ratio: NonNegativeFloat = 0
    """The smallest share to keep."""
    max_ratio: NonNegativeFloat | None = None
    """The largest share to keep, or `null` for no limit."""

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(ratio=(self.min_ratio, self.max_ratio))


class Alphanumeric(RatioFilter):
    """Keep documents whose share of letters and digits is within bounds."""

    name = "alphanumeric"

    min_ratio: NonNegativeFloat = 0.25

    def signals(self, docs: Documents) -> Signals:
        return {"ratio": docs.share(docs.characters.count_class(char_classes.ALPHANUMERIC))}


class SpecialCharacters(RatioFilter):
    """Keep documents whose share of punctuation, digits, white space and emoji is within bounds."""

    name = "special_characters"

    max_ratio: NonNegativeFloat | None = 0.25

    def signals(self, docs: Documents) -> Signals:
        return {"ratio": docs.share(docs.characters.count_class(char_classes.SPECIAL))}


class CharacterRepetition(RatioFilter):
    """Keep documents by the share of their `rep_len`-character n-grams that the commonest repeated ones make up.

    If a document has n distinct n-grams, its commonest are the √n that occur most often.
    """

    name = "character_repetition"

    rep_len: PositiveInt = 10
    """The number of characters in an n-gram."""
    max_ratio: NonNegativeFloat | None = 0.5

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import count_commonest_character_grams

        commonest = count_commonest_character_grams(docs.characters, self.rep_len)
        all_grams = docs.characters.lengths - self.rep_len + 1
        return {"ratio": docs.share(commonest, all_grams)}
