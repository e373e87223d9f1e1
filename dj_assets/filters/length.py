"""Filters on the length of a text and of its lines, in characters.

`signal` or `signals` measures each row, and `keep` or `checks` returns the condition that the measurement must meet.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dj_assets.filters.base import BatchFilter, Filter, bounded, within

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class Length(Filter):
    """Keep documents whose length in characters is within bounds."""

    name = "length"
    measures = "chars"

    min_chars: NonNegativeInt = 0
    """The fewest characters."""
    max_chars: PositiveInt | None = None
    """The most characters, or `null` for no limit."""

    def signal(self, text: pl.Expr) -> pl.Expr:
        return text.str.len_chars()

    def keep(self, chars: pl.Expr) -> pl.Expr:
        return within(chars, self.min_chars, self.max_chars)


class _LengthFilter(BatchFilter):
    """The base of filters whose one signal, `chars`, is a length that has to be within bounds."""

    min_len: NonNegativeFloat = 10
    """The fewest characters."""
    max_len: NonNegativeFloat | None = None
    """The most characters, or `null` for no limit."""

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(chars=(self.min_len, self.max_len))


class TextLength(_LengthFilter):
    """Keep documents whose length is within bounds. It is `length` under Data-Juicer's names and defaults."""

    name = "text_length"

    def signals(self, docs: Documents) -> Signals:
        return {"chars": docs.text.str.len_chars()}


class AverageLineLength(_LengthFilter):
    """Keep documents whose length divided by their number of lines is within bounds."""

    name = "average_line_length"

    def signals(self, docs: Documents) -> Signals:
        return {"chars": docs.share(docs.characters.lengths, docs.line_counts)}


class MaximumLineLength(_LengthFilter):
    """Keep documents whose longest line is within bounds."""

    name = "maximum_line_length"

    def signals(self, docs: Documents) -> Signals:
        return {"chars": docs.lines.max_by_text(docs.lines.lengths)}
