"""Trains a byte-level BPE tokenizer from word counts, so that the text is read once, a piece at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from dj_assets.stages.vocabulary.config import VocabularyConfig

WORD = r"'(?:s|t|re|ve|m|ll|d)| ?[\p{L}\p{M}]{1,64}| ?\p{N}{1,3}| ?[^\s\p{L}\p{M}\p{N}]{1,64}|\s{1,64}"
"""Like GPT-2's, but without look-ahead, so that Polars counts the very words that the tokenizer will see."""
EOS = "<|endoftext|>"
MAX_WORDS = 2_000_000
"""The most frequent distinct words are trained on."""
MAX_OCCURRENCES = 200_000_000
"""The trainer takes words and not counts, so each is repeated. Past this, the counts are scaled down."""


def count_words(batch: pa.RecordBatch) -> pl.DataFrame:
    words = pl.Series("key", batch["text"]).str.extract_all(WORD).explode().drop_nulls()
    return words.to_frame().group_by("key").agg(count=pl.len().cast(pl.UInt64))


def train(counts: Iterable[pl.DataFrame], settings: VocabularyConfig) -> tuple[bytes, dict[str, Any]]:
    """Gives tokenizer.json, and the configuration with which transformers loads it."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

    assert settings.bpe_size is not None
    top = pl.DataFrame(schema={"key": pl.String, "count": pl.UInt64})
    for chunk in counts:
        top = pl.concat([top, chunk]).sort("count", "key", descending=True).head(MAX_WORDS)
    scale = max(1, int(top["count"].sum()) / MAX_OCCURRENCES)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def repeated() -> Iterator[str]:
        for word, count in top.iter_rows():
            spelt = to_bytes.pre_tokenize_str(word)[0][0] + " "  # The byte alphabet has no space in it.
            whole, rest = divmod(max(1, round(count / scale)), 4096)
            yield from (spelt * times for times in (*[4096] * whole, rest))

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    trainer = trainers.BpeTrainer(
        vocab_size=settings.bpe_size,
        min_frequency=round(settings.min_count / scale),
        special_tokens=[EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(repeated(), trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORD), "isolated"), to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.to_str().encode(), {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": EOS}
