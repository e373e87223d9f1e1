"""The `punctuation_normalization` cleaner, which replaces typographic and full-width punctuation by ASCII."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from dj_assets.filters.base import BatchCleaner

if TYPE_CHECKING:
    import polars as pl

ASCII_OF_MARK = {
    **dict.fromkeys("«»“”„《》「」", '"'),
    **dict.fromkeys("´’", "'"),
    **dict.fromkeys("–━►", "-"),
    **dict.fromkeys("、，", ","),
    **dict.fromkeys("∶：", ":"),
    **dict(zip("。〈〉【】！％（）；？～", ".<>[]!%();?~", strict=True)),
    "—": " - ",
    "…": "...",
    "．": ". ",
}


class PunctuationNormalization(BatchCleaner):
    """Replace curly quotes, dashes and full-width punctuation by their ASCII forms."""

    name = "punctuation_normalization"

    also: dict[Annotated[str, Field(min_length=1, max_length=1)], str] = Field(default_factory=dict)
    """More characters, each with what to put in its place, as in `{"•": "-"}`."""

    def rewrite(self, texts: pl.Series) -> pl.Series:
        from dj_assets.text.editing import translate

        return translate(texts, ASCII_OF_MARK | self.also)
