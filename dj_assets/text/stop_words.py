"""Counts the different stop words in each text of a batch, by a given list or by that of the text's own language."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.text.documents import Documents
from dj_assets.text.phrases import HashSet
from dj_assets.text.spans import Spans
from dj_assets.text.splitting import WHOLE_TEXT
from dj_assets.text.stop_word_lists import ENGLISH, OTHER_LANGUAGES, WORD_LENGTH_NOT_COMPARABLE

MIN_SHARE_IN_LATIN = 0.03
"""A text is taken to be in a language only if that language's stop words are this share of its tokens. A few foreign
names in English text, such as "Rio de la Plata", are then not enough."""
MIN_SHARE_IN_OTHER_SCRIPTS = 0.01
"""This is lower because some of these languages, such as Tamil, have endings in place of most grammatical words."""


class StopWordCounts(NamedTuple):
    """Each array has a value for each text."""

    distinct: NumpyArray
    """How many different stop words it has."""
    in_other_language: NumpyArray
    """Whether the stop words show it to be in another language than English."""
    syllabic: NumpyArray
    """Whether that language is one whose word lengths cannot be compared with English ones."""


def count_listed(tokens: Spans, words: Sequence[str]) -> StopWordCounts:
    """Count the given words, whatever the texts' languages."""
    texts, word_indexes = _find(tokens, _hash_set(tuple(words)))
    nowhere = np.zeros(len(tokens.counts), bool)
    return StopWordCounts(_count_distinct(texts, word_indexes, len(nowhere), len(words)), nowhere, nowhere)


def count_by_language(tokens: Spans) -> StopWordCounts:
    """Count the English stop words, or those of the language whose stop words occur most, if they are more."""
    text_count = len(tokens.counts)
    texts, word_indexes = _find(tokens, _hash_set(ENGLISH))
    distinct = _count_distinct(texts, word_indexes, text_count, len(ENGLISH))
    english_occurrences = np.bincount(texts, minlength=text_count)

    in_other_language = np.zeros(text_count, bool)
    syllabic = np.zeros(text_count, bool)
    languages = _likeliest_other_languages(tokens, english_occurrences)
    if languages is not None:
        texts = languages["text"].to_numpy()
        distinct[texts] = np.maximum(distinct[texts], languages["distinct"].to_numpy())
        in_other_language[texts] = True
        syllabic[texts] = languages["language"].is_in(WORD_LENGTH_NOT_COMPARABLE).to_numpy()
    return StopWordCounts(distinct, in_other_language, syllabic)


def _likeliest_other_languages(tokens: Spans, english_occurrences: NumpyArray) -> pl.DataFrame | None:
    """Return the `text`, its `language` and its `distinct` stop words, for each text that is in another language.

    Return None if it is plain at once that there is no such text.
    """
    words, languages_of_words = _other_stop_words()
    texts, word_indexes = _find(tokens, _hash_set(words))
    # This spares nearly all English texts the rest of the work.
    may_be_other = np.bincount(texts, minlength=len(english_occurrences)) > english_occurrences
    if not may_be_other.any():
        return None
    found = pl.DataFrame({"text": texts, "word": word_indexes}).filter(may_be_other[texts])
    by_word = found.group_by("text", "word").len()
    by_language = (
        by_word.join(languages_of_words, on="word")
        .group_by("text", "language", "min_share")
        .agg(occurrences=pl.col("len").sum(), distinct=pl.len())
    )
    texts = by_language["text"].to_numpy()
    candidates = by_language.filter(
        pl.col("occurrences") > pl.Series(english_occurrences[texts]),
        pl.col("occurrences") >= pl.col("min_share") * pl.Series(tokens.counts[texts]),
        pl.col("distinct") > 1,  # One word that is repeated, such as "de" in a list of names, shows no language.
    )
    return candidates.sort("occurrences", "distinct", "language").unique("text", keep="last")


@cache
def _other_stop_words() -> tuple[tuple[str, ...], pl.DataFrame]:
    """Return each word once, and a table with its index as `word`, each `language` that has it, and its `min_share`."""
    index_of_word: dict[str, int] = {}
    rows = []
    for language, words in OTHER_LANGUAGES.items():
        min_share = MIN_SHARE_IN_LATIN if re.search("[a-z]", words) else MIN_SHARE_IN_OTHER_SCRIPTS
        # An accent may be a character of its own.
        spellings = {unicodedata.normalize(form, word) for word in words.split() for form in ("NFC", "NFD")}
        for spelling in sorted(spellings):
            rows.append((index_of_word.setdefault(spelling, len(index_of_word)), language, min_share))
    return tuple(index_of_word), pl.DataFrame(rows, ["word", "language", "min_share"], orient="row")


@cache
def _hash_set(words: tuple[str, ...]) -> HashSet:
    return HashSet(Documents.of(list(words)).split(WHOLE_TEXT).hashes(lowercase=False))


def _find(tokens: Spans, words: HashSet) -> tuple[NumpyArray, NumpyArray]:
    """Return the index of the text and of the word, for each token that is one of the words."""
    token_indexes, word_indexes = words.find(tokens.hashes(lowercase=False))
    return tokens.text_indexes(token_indexes), word_indexes


def _count_distinct(texts: NumpyArray, word_indexes: NumpyArray, text_count: int, word_count: int) -> NumpyArray:
    text_has_word = np.zeros((text_count, word_count), bool)
    text_has_word[texts, word_indexes] = True
    counts: NumpyArray = text_has_word.sum(axis=1)
    return counts
