"""The `fineweb_quality` filter: the heuristics that the FineWeb corpus adds to those of Gopher and C4.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, NonNegativeInt

from dj_assets.filters.base import BatchFilter, bounded
from dj_assets.text import char_classes
from dj_assets.values import Share

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents


class FinewebQuality(BatchFilter):
    """Drop lists and boilerplate by the shape of their lines, as in Penedo et al., "The FineWeb Datasets" (2024)."""

    name = "fineweb_quality"
    several_signals = ("lines", "punctuated_lines", "short_lines", "repeated_line_chars", "newlines_per_word")
    version = 2

    min_punctuated_lines: Share = 0.12
    """The smallest share of lines that end as a sentence does."""
    max_short_lines: Share = 0.67
    """The largest share of lines that are short."""
    short_line_chars: NonNegativeInt = 30
    """The most characters that a short line has."""
    max_repeated_line_chars: Share = 0.01
    """The largest share of characters in lines that repeat an earlier one."""
    max_newlines_per_word: NonNegativeFloat | None = 0.3
    """The most newlines for each word, or `null` for no limit. A punctuation mark counts as a word."""

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import count_repeats

        is_not_blank = docs.lines.has_class(f"^{char_classes.SPACE}")
        lines = docs.lines.where(is_not_blank)
        # Thai and Lao have no full stop, so a sentence may as well end in a number, a bracket or a space.
        ends_in_thai = lines.trim_to(char_classes.LETTER).has_class_at(-1, r"\p{Thai}\p{Lao}")
        punctuated_lines = lines.sum_by_text(lines.has_class_at(-1, char_classes.ENDS_SENTENCE) | ends_in_thai)
        short_lines = lines.sum_by_text(lines.lengths <= self.short_line_chars)
        repeated_line_chars = count_repeats(lines, size=1).duplicate_chars
        newlines = docs.count_literal("\n")
        return {
            "lines": lines.counts,
            "punctuated_lines": docs.share(punctuated_lines, lines.counts),
            "short_lines": docs.share(short_lines, lines.counts),
            "repeated_line_chars": docs.share(repeated_line_chars, docs.characters.lengths - newlines),
            "newlines_per_word": docs.share(newlines, docs.tokens.counts),
        }

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(
            lines=(1, None),
            punctuated_lines=(self.min_punctuated_lines, 1),
            short_lines=(0, self.max_short_lines),
            repeated_line_chars=(0, self.max_repeated_line_chars),
            newlines_per_word=(0, self.max_newlines_per_word),
        )
