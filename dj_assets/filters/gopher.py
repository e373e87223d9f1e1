"""The rules of Rae et al., "Scaling Language Models" (2021), with the tokens and defaults that datatrove gives them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from dj_assets.filters.base import BatchFilter, bounded, signal
from dj_assets.settings import Mistake
from dj_assets.text import classes
from dj_assets.values import Share, Texts

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import Array
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents

TOP_GRAMS = {2: 0.2, 3: 0.18, 4: 0.16}
REPEATED_GRAMS = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}


class GopherQuality(BatchFilter):
    """Keep documents that look like prose. Word length and stop words are not asked of scripts without spaces."""

    name = "gopher_quality"

    min_words: NonNegativeInt = 50
    """The fewest words."""
    max_words: PositiveInt | None = 100_000
    """The most words."""
    min_word_length: NonNegativeFloat = 3
    """The lowest mean length of a word."""
    max_word_length: NonNegativeFloat | None = 10
    """The highest mean length of a word."""
    max_symbols_per_word: NonNegativeFloat | None = 0.1
    """Hashes for each token, and likewise ellipses."""
    max_bullet_lines: Share = 0.9
    """The share of lines that start with a bullet."""
    max_ellipsis_lines: Share = 0.3
    """The share of lines that end in an ellipsis."""
    min_alphabetic_words: Share = 0.8
    """The share of tokens that have a letter."""
    min_stop_words: NonNegativeInt = 2
    """How many of `stop_words` occur."""
    stop_words: Texts = ("the", "be", "to", "of", "and", "that", "have", "with")
    """Set them for other languages that have spaces."""

    def signals(self, docs: Documents) -> Signals:
        tokens, lines = docs.tokens, docs.lines.trimmed(f"^{classes.SPACE}")
        is_word = tokens.holding(f"^{classes.PUNCTUATION}")
        words = tokens.total(is_word)
        has_dots = lines.has_at(-1, ".") & lines.has_at(-2, ".") & lines.has_at(-3, ".")
        return {
            "words": words,
            "word_length": docs.share(tokens.total(tokens.lengths * is_word), words),
            "hashes_per_word": docs.share(docs.occurrences("#"), tokens.counts),
            "ellipses_per_word": docs.share(docs.occurrences("...") + docs.occurrences("…"), tokens.counts),
            "bullet_lines": docs.share(lines.total(lines.has_at(0, r"•\-")), docs.line_counts),
            "ellipsis_lines": docs.share(lines.total(has_dots | lines.has_at(-1, "…")), docs.line_counts),
            "alphabetic_words": docs.share(tokens.total(tokens.holding(classes.LETTER)), tokens.counts),
            "stop_words": self._distinct_stop_words(docs),
            "unspaced": docs.is_unspaced,
        }

    def _distinct_stop_words(self, docs: Documents) -> Array:
        import numpy as np

        from dj_assets.text.phrases import HashSet
        from dj_assets.text.splitting import WHOLE

        listed = HashSet(docs.of(list(self.stop_words)).split(WHOLE).hashes(lowercase=False))
        positions, entries = listed.find(docs.tokens.hashes(lowercase=False))
        seen = np.zeros((len(docs.text), len(self.stop_words)), bool)
        seen[docs.tokens.owners(positions), entries] = True
        counts: Array = seen.sum(axis=1)
        return counts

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
        return checks | {name: checks[name] | signal("unspaced") for name in ("word_length", "stop_words")}


class GopherRepetition(BatchFilter):
    """Keep documents that repeat few of their paragraphs, lines and phrases.

    In scripts without spaces a token is about half a word, so n-grams there are twice as long.
    """

    name = "gopher_repetition"

    max_repeated_paragraphs: Share = 0.3
    """The share of paragraphs that came before."""
    max_repeated_paragraph_chars: Share = 0.2
    """The share of characters in them."""
    max_repeated_lines: Share = 0.3
    """The share of lines that came before."""
    max_repeated_line_chars: Share = 0.2
    """The share of characters in them."""
    max_top_ngram_chars: dict[int, NonNegativeFloat] = Field(default_factory=dict)
    """By n, the share of characters in the commonest n-gram. What is not given is `{2: 0.2, 3: 0.18, 4: 0.16}`."""
    max_repeated_ngram_chars: dict[int, NonNegativeFloat] = Field(default_factory=dict)
    """By n, the share of characters in n-grams that came before. What is not given falls from `{5: 0.15}` to `{10:
    0.1}`."""

    @field_validator("max_top_ngram_chars", "max_repeated_ngram_chars")
    @classmethod
    def _known_sizes(cls, given: dict[int, float], info: ValidationInfo) -> dict[int, float]:
        known = TOP_GRAMS if info.field_name == "max_top_ngram_chars" else REPEATED_GRAMS
        for size in given.keys() - known.keys():
            raise Mistake(f"n is {size}. Write one from {min(known)} to {max(known)}.")
        return given

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import repeats

        found = {"chars": docs.characters.lengths}
        for unit, spans in {"paragraph": docs.paragraphs, "line": docs.lines}.items():
            seen = repeats(spans, 1)
            found[f"repeated_{unit}s"] = docs.share(seen.later, seen.grams)
            found[f"repeated_{unit}_chars"] = docs.share(seen.later_chars)
        for n in TOP_GRAMS:
            seen = repeats(docs.tokens, n + n * docs.is_unspaced)
            spaces = (n - 1) * ~docs.is_unspaced
            found[f"top_{n}gram_chars"] = docs.share((seen.top_chars + spaces) * seen.top_count)
        for n in REPEATED_GRAMS:
            seen = repeats(docs.tokens, n + n * docs.is_unspaced, overlapping=False)
            found[f"repeated_{n}gram_chars"] = docs.share(seen.later_chars)
        return found

    def checks(self) -> dict[str, pl.Expr]:
        top, repeated = TOP_GRAMS | self.max_top_ngram_chars, REPEATED_GRAMS | self.max_repeated_ngram_chars
        return bounded(
            chars=(1, None),
            repeated_paragraphs=(0, self.max_repeated_paragraphs),
            repeated_paragraph_chars=(0, self.max_repeated_paragraph_chars),
            repeated_lines=(0, self.max_repeated_lines),
            repeated_line_chars=(0, self.max_repeated_line_chars),
            **{f"top_{n}gram_chars": (0, most) for n, most in top.items()},
            **{f"repeated_{n}gram_chars": (0, most) for n, most in repeated.items()},
        )
