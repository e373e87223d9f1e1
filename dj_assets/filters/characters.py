"""Filters on the characters that a text is made of."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt

from dj_assets.filters.base import BatchFilter, bounded
from dj_assets.text import classes

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class RatioFilter(BatchFilter):
    min_ratio: NonNegativeFloat = 0
    """The smallest share."""
    max_ratio: NonNegativeFloat | None = None
    """The largest share."""

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(ratio=(self.min_ratio, self.max_ratio))


class Alphanumeric(RatioFilter):
    """Keep documents whose share of letters and digits is within bounds."""

    name = "alphanumeric"

    min_ratio: NonNegativeFloat = 0.25

    def signals(self, docs: Documents) -> Signals:
        return {"ratio": docs.share(docs.characters.how_many(classes.ALPHANUMERIC))}


class SpecialCharacters(RatioFilter):
    """Keep documents whose share of punctuation, digits, white space and emoji is within bounds."""

    name = "special_characters"

    max_ratio: NonNegativeFloat | None = 0.25

    def signals(self, docs: Documents) -> Signals:
        return {"ratio": docs.share(docs.characters.how_many(classes.SPECIAL))}


class CharacterRepetition(RatioFilter):
    """Keep documents by the share of their `rep_len`-character n-grams that the commonest repeated ones make up.

    The commonest are as many as the square root of the distinct ones.
    """

    name = "character_repetition"

    rep_len: PositiveInt = 10
    """The characters in an n-gram."""
    max_ratio: NonNegativeFloat | None = 0.5

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import commonest_character_grams

        commonest = commonest_character_grams(docs.characters, self.rep_len)
        return {"ratio": docs.share(commonest, docs.characters.lengths - self.rep_len + 1)}
