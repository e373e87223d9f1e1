"""Trains a byte-level BPE tokenizer from word counts, so that the text is read only once, and never held whole."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.stages.vocabulary.config import VocabularyConfig

WORD_PATTERN = r"'(?:s|t|re|ve|m|ll|d)| ?[\p{L}\p{M}]{1,64}| ?\p{N}{1,3}| ?[^\s\p{L}\p{M}\p{N}]{1,64}|\s{1,64}"
"""Like GPT-2's pattern for words, but without look-ahead, so that Polars can count the words as the tokenizer will."""
EOS = "<|endoftext|>"
MAX_DISTINCT_WORDS = 2_000_000
"""The tokenizer is trained on this many distinct words, the most frequent."""
WORD_ORDER = ["count", "key"]
"""Words are ranked by these columns, both descending."""
MAX_OCCURRENCES = 200_000_000
"""The trainer takes text and not counts, so each word is repeated. Past this total, the counts are scaled down."""
REPEATS_PER_TEXT = 4096
"""How many copies of a word are handed to the trainer in one string."""


def count_words(batch: pa.RecordBatch) -> pl.DataFrame:
    """Return each word of the batch's texts in the column `key`, with its `count`."""
    words = pl.Series("key", batch["text"]).str.extract_all(WORD_PATTERN).explode().drop_nulls()
    return words.to_frame().group_by("key").agg(count=pl.len().cast(pl.UInt64))


def train(word_counts: Iterable[pl.DataFrame], config: VocabularyConfig) -> tuple[bytes, dict[str, Any]]:
    """Return the content of `tokenizer.json`, and the configuration with which transformers loads it."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

    assert config.bpe_size is not None
    frequent_words = _most_frequent(word_counts)
    scale = max(1, int(frequent_words["count"].sum()) / MAX_OCCURRENCES)
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def training_texts() -> Iterator[str]:
        # The words are turned into the byte-level alphabet here. It has no space, so spaces can separate them.
        for word, count in frequent_words.iter_rows():
            [(byte_word, _)] = byte_level.pre_tokenize_str(word)
            full_texts, remaining_repeats = divmod(max(1, round(count / scale)), REPEATS_PER_TEXT)
            if full_texts:
                yield from repeat(f"{byte_word} " * REPEATS_PER_TEXT, full_texts)
            yield f"{byte_word} " * remaining_repeats

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    trainer = trainers.BpeTrainer(
        vocab_size=config.bpe_size,
        min_frequency=round(config.min_count / scale),
        special_tokens=[EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_texts(), trainer)

    # From here on it is given ordinary text, so it has to find the words itself.
    word_splitter = pre_tokenizers.Split(Regex(WORD_PATTERN), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([word_splitter, byte_level])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.to_str().encode(), {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": EOS}


def _most_frequent(word_counts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the words that the tokenizer is trained on. `word_counts` has each word once, in any order."""
    frequent_words = pl.DataFrame(schema={"key": pl.String, "count": pl.UInt64})
    candidates = frequent_words.clear()
    for chunk in word_counts:
        if frequent_words.height == MAX_DISTINCT_WORDS:
            last_word, last_count = frequent_words.row(-1)
            wins_tie = (pl.col("count") == last_count) & (pl.col("key") > last_word)
            chunk = chunk.filter((pl.col("count") > last_count) | wins_tie)
        candidates = pl.concat([candidates, chunk])
        # Sorting all the words again pays only for many candidates.
        if 2 * candidates.height >= MAX_DISTINCT_WORDS:
            frequent_words = _top_words(frequent_words, candidates)
            candidates = candidates.clear()
    return _top_words(frequent_words, candidates) if candidates.height else frequent_words


def _top_words(words: pl.DataFrame, further_words: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([words, further_words]).sort(WORD_ORDER, descending=True).head(MAX_DISTINCT_WORDS)
