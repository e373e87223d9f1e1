"""The quality and repetition filters of Rae et al., "Scaling Language Models" (2021), the paper on Gopher.

They cut texts into tokens as the datatrove library does, and have its defaults. A *token* is a word or a punctuation
mark.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from dj_assets.filters.base import BatchFilter, bounded, signal
from dj_assets.settings import RecipeError
from dj_assets.text import char_classes
from dj_assets.values import Share, StringList

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import NumpyArray
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

MAX_TOP_NGRAM_CHARS = {2: 0.2, 3: 0.18, 4: 0.16}
"""The default thresholds by n, for the share of characters in the commonest n-gram."""
MAX_REPEATED_NGRAM_CHARS = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}
"""The default thresholds by n, for the share of characters in n-grams that repeat an earlier one."""


class GopherQuality(BatchFilter):
    """Keep documents that look like prose. Word length and stop words are not checked in scripts without spaces.

    Unless `stop_words` is set, a document's stop words tell its language. Word length is then not checked in Korean,
    Tamil, Telugu, Kannada and Malayalam either.
    """

    name = "gopher_quality"
    several_signals = (
        "words",
        "word_length",
        "hashes_per_word",
        "ellipses_per_word",
        "bullet_lines",
        "ellipsis_lines",
        "alphabetic_words",
        "stop_words",
        "unspaced",
        "syllabic",
    )
    version = 2

    min_words: NonNegativeInt = 50
    """The fewest words."""
    max_words: PositiveInt | None = 100_000
    """The most words, or `null` for no limit."""
    min_word_length: NonNegativeFloat = 3
    """The lowest mean length of a word, in characters."""
    max_word_length: NonNegativeFloat | None = 10
    """The highest mean length of a word, in characters, or `null` for no limit."""
    max_symbols_per_word: NonNegativeFloat | None = 0.1
    """The most `#` signs for each word, and separately the most ellipses, or `null` for no limit. A punctuation mark
    counts as a word here."""
    max_bullet_lines: Share = 0.9
    """The largest share of lines that start with a bullet."""
    max_ellipsis_lines: Share = 0.3
    """The largest share of lines that end in an ellipsis."""
    min_alphabetic_words: Share = 0.8
    """The smallest share of words that have a letter. A punctuation mark counts as a word here, except for one that
    touches a word in a language other than English."""
    min_stop_words: NonNegativeInt = 2
    """The fewest different `stop_words` that have to occur."""
    stop_words: StringList | None = None
    """Common words to look for in every document, which is then measured as if it were English. By default, those of
    the document's own language are used: there are lists for English and over 60 other languages."""

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.stop_words import count_by_language, count_listed

        tokens = docs.tokens
        stop_words = count_by_language(tokens) if self.stop_words is None else count_listed(tokens, self.stop_words)
        is_word = tokens.has_class(f"^{char_classes.PUNCTUATION}")
        words = tokens.sum_by_text(is_word)
        word_chars = tokens.sum_by_text(tokens.lengths * is_word)
        ellipses = docs.count_literal("...") + docs.count_literal("…")

        lines = docs.lines.trim_to(f"^{char_classes.SPACE}")
        bullet_lines = lines.sum_by_text(lines.has_class_at(0, r"•\-"))
        ends_in_dots = lines.has_class_at(-1, ".") & lines.has_class_at(-2, ".") & lines.has_class_at(-3, ".")
        ellipsis_lines = lines.sum_by_text(ends_in_dots | lines.has_class_at(-1, "…"))
        return {
            "words": words,
            "word_length": docs.share(word_chars, words),
            "hashes_per_word": docs.share(docs.count_literal("#"), tokens.counts),
            "ellipses_per_word": docs.share(ellipses, tokens.counts),
            "bullet_lines": docs.share(bullet_lines, docs.line_counts),
            "ellipsis_lines": docs.share(ellipsis_lines, docs.line_counts),
            "alphabetic_words": self._alphabetic_share(docs, stop_words.in_other_language),
            "stop_words": stop_words.distinct,
            "unspaced": docs.is_unspaced,
            "syllabic": stop_words.syllabic,
        }

    @staticmethod
    def _alphabetic_share(docs: Documents, in_other_language: NumpyArray) -> NumpyArray:
        """Return the share of tokens that have a letter, or in other languages that of words with their punctuation.

        The default threshold allows for English's share of punctuation marks. Russian, for one, says the same in fewer
        words and with more commas.
        """
        import numpy as np

        tokens = docs.tokens
        has_letter = tokens.has_class(char_classes.LETTER)
        alphabetic = tokens.sum_by_text(has_letter)
        if not in_other_language.any():
            return docs.share(alphabetic, tokens.counts)
        touches_next = tokens.ends[:-1] == tokens.starts[1:]
        touches_next[tokens.bounds[(tokens.bounds > 0) & (tokens.bounds < len(has_letter))] - 1] = False
        touches_word = np.zeros(len(has_letter), bool)
        touches_word[:-1] = touches_next & has_letter[1:]
        touches_word[1:] |= touches_next & has_letter[:-1]
        attached_marks = tokens.sum_by_text(touches_word & ~has_letter)
        return docs.share(alphabetic, tokens.counts - attached_marks * in_other_language)

    def checks(self) -> dict[str, pl.Expr]:
        checks = bounded(
            words=(self.min_words, self.max_words),
            word_length=(self.min_word_length, self.max_word_length),
            hashes_per_word=(0, self.max_symbols_per_word),
            ellipses_per_word=(0, self.max_symbols_per_word),
            bullet_lines=(0, self.max_bullet_lines),
            ellipsis_lines=(0, self.max_ellipsis_lines),
            alphabetic_words=(self.min_alphabetic_words, 1),
            stop_words=(self.min_stop_words, None),
        )
        checks["word_length"] |= signal("unspaced") | signal("syllabic")
        checks["stop_words"] |= signal("unspaced")
        return checks


class GopherRepetition(BatchFilter):
    """Keep documents that repeat few of their paragraphs, lines and phrases.

    In scripts without spaces a token is about half a word, so an n-gram there has twice as many tokens.
    """

    name = "gopher_repetition"
    several_signals = (
        *("chars", "repeated_paragraphs", "repeated_paragraph_chars", "repeated_lines", "repeated_line_chars"),
        *(f"top_{n}gram_chars" for n in MAX_TOP_NGRAM_CHARS),
        *(f"repeated_{n}gram_chars" for n in MAX_REPEATED_NGRAM_CHARS),
    )

    max_repeated_paragraphs: Share = 0.3
    """The largest share of paragraphs that repeat an earlier one."""
    max_repeated_paragraph_chars: Share = 0.2
    """The largest share of characters in paragraphs that repeat an earlier one."""
    max_repeated_lines: Share = 0.3
    """The largest share of lines that repeat an earlier one."""
    max_repeated_line_chars: Share = 0.2
    """The largest share of characters in lines that repeat an earlier one."""
    max_top_ngram_chars: dict[int, NonNegativeFloat] = Field(default_factory=dict)
    """For each n, the largest share of characters in the commonest n-gram. An n that is left out has its default from
    `{2: 0.2, 3: 0.18, 4: 0.16}`."""
    max_repeated_ngram_chars: dict[int, NonNegativeFloat] = Field(default_factory=dict)
    """For each n, the largest share of characters in n-grams that repeat an earlier one. An n that is left out has its
    default, which falls from `{5: 0.15}` to `{10: 0.1}`."""

    @field_validator("max_top_ngram_chars", "max_repeated_ngram_chars")
    @classmethod
    def _check_sizes(cls, given: dict[int, float], info: ValidationInfo) -> dict[int, float]:
        known = MAX_TOP_NGRAM_CHARS if info.field_name == "max_top_ngram_chars" else MAX_REPEATED_NGRAM_CHARS
        for size in given.keys() - known.keys():
            raise RecipeError(f"n is {size}. Write one from {min(known)} to {max(known)}.")
        return given

    def signals(self, docs: Documents) -> Signals:
        import numpy as np

        from dj_assets.text.repetition import count_repeats

        signals = {"chars": docs.characters.lengths}
        for unit, spans in (("paragraph", docs.paragraphs), ("line", docs.lines)):
            repeats = count_repeats(spans, size=1)
            signals[f"repeated_{unit}s"] = docs.share(repeats.duplicates, repeats.grams)
            signals[f"repeated_{unit}_chars"] = docs.share(repeats.duplicate_chars)

        tokens_per_word = np.where(docs.is_unspaced, 2, 1)
        for n in MAX_TOP_NGRAM_CHARS:
            repeats = count_repeats(docs.tokens, n * tokens_per_word)
            spaces_in_gram = np.where(docs.is_unspaced, 0, n - 1)
            signals[f"top_{n}gram_chars"] = docs.share((repeats.top_chars + spaces_in_gram) * repeats.top_count)
        for n in MAX_REPEATED_NGRAM_CHARS:
            repeats = count_repeats(docs.tokens, n * tokens_per_word, overlapping=False)
            signals[f"repeated_{n}gram_chars"] = docs.share(repeats.duplicate_chars)
        return signals

    def checks(self) -> dict[str, pl.Expr]:
        top_limits = MAX_TOP_NGRAM_CHARS | self.max_top_ngram_chars
        repeated_limits = MAX_REPEATED_NGRAM_CHARS | self.max_repeated_ngram_chars
        return bounded(
            chars=(1, None),
            repeated_paragraphs=(0, self.max_repeated_paragraphs),
            repeated_paragraph_chars=(0, self.max_repeated_paragraph_chars),
            repeated_lines=(0, self.max_repeated_lines),
            repeated_line_chars=(0, self.max_repeated_line_chars),
            **{f"top_{n}gram_chars": (0, limit) for n, limit in top_limits.items()},
            **{f"repeated_{n}gram_chars": (0, limit) for n, limit in repeated_limits.items()},
        )
