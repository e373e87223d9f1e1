"""Filters on a text's words: their number, their repetition, and the share of them that is on a list.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
Data-Juicer is another tool for cleaning data, whose way of cutting words `split: spaces` follows.
"""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from dj_assets.filters.base import Supplies, bounded
from dj_assets.filters.characters import RatioFilter
from dj_assets.filters.lists import Lists
from dj_assets.filters.model_files import ModelFileFilter, model_path
from dj_assets.filters.published_files import word_list
from dj_assets.settings import RecipeError
from dj_assets.values import Encoding, Locations, Text
from dj_resources.compute import Compute

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import NumpyArray
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import Phrases
    from dj_assets.text.spans import Spans
    from dj_assets.text.splitting import Splitter

MAX_PHRASE_WORDS = 64
"""A listed phrase that is longer than this matches wherever a text has this many of its words in a row."""


class WordFilter(ModelFileFilter):
    """The base of filters that cut the text into words. Those with the same `split` share that work."""

    hashed_if_set = frozenset({"sentencepiece"})
    model_file_settings = ("sentencepiece",)
    substitute = "words are cut by script, not by SentencePiece, so counts differ. Check the thresholds."

    split: Literal["auto", "spaces"] = "auto"
    """How to find words. `auto` also cuts scripts that have no spaces. `spaces` cuts as Data-Juicer does without a
    tokenizer."""
    sentencepiece: Text | None = None
    """A SentencePiece model whose pieces count as the words, in place of `split`: its path, or a name such as
    `en.sp.model` for the published model of that language."""
    _sentencepiece_path: str
    _compute: Compute

    @model_validator(mode="after")
    def _check_one_way_to_split(self) -> Self:
        if self.sentencepiece and self.split != "auto":
            raise RecipeError("sentencepiece cuts the words. Remove one of the two.", "split")
        return self

    def prepare(self, supplies: Supplies) -> None:
        if self.sentencepiece:
            self._sentencepiece_path = model_path(supplies, "sentencepiece")
            self._compute = supplies.compute

    def words(self, docs: Documents) -> Spans:
        from dj_assets.text.splitting import DATA_JUICER_WORDS, PIECES, WORDS

        if self.sentencepiece:
            return docs.in_pieces(self._sentencepiece_path, self._compute.processes).split(PIECES)
        return docs.split(WORDS if self.split == "auto" else DATA_JUICER_WORDS)


class WordsNum(WordFilter):
    """Keep documents whose number of words is within bounds."""

    name = "words_num"

    min_num: NonNegativeInt = 10
    """The fewest words."""
    max_num: NonNegativeInt | None = None
    """The most words, or `null` for no limit."""

    def signals(self, docs: Documents) -> Signals:
        return {"words": self.words(docs).counts}

    def checks(self) -> dict[str, pl.Expr]:
        return bounded(words=(self.min_num, self.max_num))


class WordRepetition(WordFilter, RatioFilter):
    """Keep documents by the share of their `rep_len`-word n-grams that occur more than once."""

    name = "word_repetition"

    rep_len: PositiveInt = 10
    """The number of words in an n-gram."""
    max_ratio: NonNegativeFloat | None = 0.5

    def signals(self, docs: Documents) -> Signals:
        from dj_assets.text.repetition import count_repeats

        repeats = count_repeats(self.words(docs), self.rep_len, lowercase=True)
        return {"ratio": docs.share(repeats.repeated, repeats.grams)}


class WordListFilter(WordFilter, RatioFilter):
    """The base of filters on the share of a text's words that are on a list, or in a phrase that is."""

    version = 2
    files = ("file",)
    published_list: ClassVar[str]
    """Which of Data-Juicer's lists is the default."""
    hashed_if_set = WordFilter.hashed_if_set | {"groups", "group_separator"}
    model_options = ("groups", "group_separator")

    file: Locations = ()
    """The files that list the words and phrases. With `split: auto`, these match in upper or lower case. By default,
    Data-Juicer's list is downloaded."""
    lang: Text = "all"
    """Which language to take from a list that has several, or `all`."""
    encoding: Encoding | None = None
    """Set this for text files that are not UTF-8 and have no byte order mark. An example is `windows-1252`."""
    groups: tuple[PositiveInt, ...] = ()
    """With `sentencepiece` or `split: spaces`, every run of this many words also counts as a word. `[2]` finds entries
    that are cut in two, as Chinese ones often are."""
    group_separator: str = ""
    """This stands between the words of such a run."""
    _phrases_by_splitter: dict[Splitter, Phrases]
    """The list's entries, by how a text has to be cut to find them. The first splitter also counts a text's words."""

    @property
    def _finds_phrases(self) -> bool:
        return self.split == "auto" and not self.sentencepiece

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.groups and self._finds_phrases:
            raise RecipeError("split: auto finds phrases of any length. Remove this.", "groups")
        return self

    def prepare(self, supplies: Supplies) -> None:
        from dj_assets.text.documents import Documents
        from dj_assets.text.phrases import PhrasesBuilder

        super().prepare(supplies)
        lists = Lists(supplies, "file", self.encoding)
        is_auto = self._finds_phrases
        split_entries = _split_phrases if is_auto else _split_as_single_words
        builders: dict[Splitter, PhrasesBuilder] = {}
        with ExitStack() as stack:
            for entries in lists.in_batches(lists.words(self.lang), len):
                for splitter, words in split_entries(Documents.of(entries)).items():
                    if splitter not in builders:
                        builder = PhrasesBuilder(MAX_PHRASE_WORDS if is_auto else 1, lowercase=is_auto)
                        builders[splitter] = stack.enter_context(closing(builder))
                    builders[splitter].add(words)
                lists.reserve_memory(sum(builder.memory_needed for builder in builders.values()))
            self._phrases_by_splitter = {splitter: builder.build() for splitter, builder in builders.items()}
        if any(self._phrases_by_splitter.values()):
            return
        if self.file:
            raise RecipeError("this has no words. Write one word or phrase to a line.", "file")
        raise RecipeError(f"{word_list(self.published_list).path} has no words. Replace or delete that file.")

    def signals(self, docs: Documents) -> Signals:
        import numpy as np

        if self._finds_phrases:
            return {"ratio": self._share_in_phrases(docs)}
        [entries] = self._phrases_by_splitter.values()
        words = self.words(docs)
        candidates = [words, *(words.groups(size, self.group_separator) for size in self.groups)]
        listed_counts = np.sum([entries.search(spans)[0] for spans in candidates], axis=0)
        return {"ratio": docs.share(listed_counts, np.sum([spans.counts for spans in candidates], axis=0))}

    def _share_in_phrases(self, docs: Documents) -> NumpyArray:
        import numpy as np

        listed_words = np.zeros(len(docs.text), np.int64)
        for splitter, phrases in self._phrases_by_splitter.items():
            if phrases:
                words_in_phrases, _ = phrases.search(docs.split(splitter))
                listed_words += words_in_phrases
        first_splitter = next(iter(self._phrases_by_splitter))
        ratio = docs.share(listed_words, docs.split(first_splitter).counts)
        # The ratio can exceed 1: both splitters may find a word, or the second may find what the first does not count.
        return ratio.clip(max=1)


def _split_phrases(entries: Documents) -> dict[Splitter, Spans]:
    """Cut the entries that have symbols apart from the others, so that the entry `c#` does not match the word `c`."""
    from dj_assets.text.splitting import WORDS_AND_NUMBERS, WORDS_WITH_SYMBOLS

    stripped = entries.split(WORDS_AND_NUMBERS)
    with_symbols = entries.split(WORDS_WITH_SYMBOLS)
    has_symbols = stripped.sum_by_text(stripped.lengths) != with_symbols.sum_by_text(with_symbols.lengths)
    return {
        WORDS_AND_NUMBERS: stripped.where(~has_symbols.repeat(stripped.counts)),
        WORDS_WITH_SYMBOLS: with_symbols.where(has_symbols.repeat(with_symbols.counts)),
    }


def _split_as_single_words(entries: Documents) -> dict[Splitter, Spans]:
    """Leave the entries as Data-Juicer matches them: each, as it is written, has to equal one word in lower case."""
    from dj_assets.text.splitting import DATA_JUICER_WORDS, WHOLE_TEXT

    return {DATA_JUICER_WORDS: entries.split(WHOLE_TEXT)}


class FlaggedWords(WordListFilter):
    """Keep documents in which few of the words are on a list."""

    name = "flagged_words"
    published_list = "flagged_words"

    max_ratio: NonNegativeFloat | None = 0.045


class Stopwords(WordListFilter):
    """Keep documents in which enough of the words are on a list."""

    name = "stopwords"
    published_list = "stopwords"

    min_ratio: NonNegativeFloat = 0.3
