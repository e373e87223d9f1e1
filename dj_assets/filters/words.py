"""Filters on words. They share one splitting of the text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dj_assets.filters.base import BatchFilter, Supplies, bounded
from dj_assets.filters.characters import RatioFilter
from dj_assets.filters.lists import read_words
from dj_assets.settings import Mistake
from dj_assets.values import Locations, Text

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import Phrases
    from dj_assets.text.spans import Spans
    from dj_assets.text.splitting import Split

LONGEST_PHRASE = 64


class WordFilter(BatchFilter):
    split: Literal["auto", "spaces"] = "auto"
    """`auto` also cuts scripts that have no spaces. `spaces` cuts as Data-Juicer does without a tokenizer."""

    def words(self, docs: Documents) -> Spans:
        from dj_assets.text.splitting import SPACED_WORDS, WORDS

        return docs.split(WORDS if self.split == "auto" else SPACED_WORDS)


class WordsNum(WordFilter):
    """Keep documents whose number of words is within bounds."""

    name = "words_num"

    min_num: NonNegativeInt = 10
    """The fewest words."""
    max_num: NonNegativeInt | None = None
    """The most words."""

    def signals(self, docs: Documents) -> Signals:
        return {"words": self.words(docs).counts}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(words=(self.min_num, self.max_num))


class WordRepetition(WordFilter, RatioFilter):
    """Keep documents by the share of their `rep_len`-word n-grams that occur more than once."""

    name = "word_repetition"

    rep_len: PositiveInt = 10
    """The words in an n-gram."""
    max_ratio: NonNegativeFloat | None = 0.5

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import repeats

        found = repeats(self.words(docs), self.rep_len, lowercase=True)
        return {"ratio": docs.share(found.repeated, found.grams)}


class _Listed(WordFilter, RatioFilter):
    files = ("file",)

    file: Locations
    """Lists of words and phrases, which match in any case."""
    lang: Text = "all"
    """Which language to take from a list that has several."""
    _phrases: dict[Split, Phrases]
    """By the way of splitting that finds them. The first counts the words."""

    def prepare(self, supplies: Supplies) -> None:
        from dj_assets.text.documents import Documents
        from dj_assets.text.phrases import Phrases
        from dj_assets.text.splitting import SPACED_WORDS, WHOLE, WITH_SYMBOLS, WORDS_AND_NUMBERS

        entries = Documents.of(read_words(supplies.read("file"), self.lang))
        if self.split == "auto":
            bare, whole = entries.split(WORDS_AND_NUMBERS), entries.split(WITH_SYMBOLS)
            is_plain = bare.total(bare.lengths) == whole.total(whole.lengths)
            self._phrases = {
                WORDS_AND_NUMBERS: Phrases(bare.where(is_plain.repeat(bare.counts)), LONGEST_PHRASE),
                WITH_SYMBOLS: Phrases(whole.where(~is_plain.repeat(whole.counts)), LONGEST_PHRASE),
            }
        else:  # As in Data-Juicer, an entry as it is written has to equal one word in lower case.
            self._phrases = {SPACED_WORDS: Phrases(entries.split(WHOLE), 1, lowercase=False)}
        if not any(self._phrases.values()):
            raise Mistake("this has no words. Write one word or phrase to a line.", "file")

    def signals(self, docs: Documents) -> Signals:
        import numpy as np

        found = [phrases.search(docs.split(how))[0] for how, phrases in self._phrases.items() if phrases]
        return {"ratio": docs.share(np.sum(found, axis=0), docs.split(next(iter(self._phrases))).counts).clip(max=1)}


class FlaggedWords(_Listed):
    """Keep documents in which few of the words are on a list."""

    name = "flagged_words"

    max_ratio: NonNegativeFloat | None = 0.045


class Stopwords(_Listed):
    """Keep documents in which enough of the words are on a list."""

    name = "stopwords"

    min_ratio: NonNegativeFloat = 0.3
