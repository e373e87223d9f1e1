"""Encodes texts with the library `tokenizers`, which takes any tokenizer."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dj_assets.stages.vocabulary.encoding.token_ids import TokenIds, encode_in_calls

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TEXT_BYTES_PER_CALL = 1 << 19
"""The library gets only about this much text at once, because its output takes some hundred bytes for each token."""


def load_tokenizer(definition: bytes) -> Tokenizer:
    """Load a `tokenizer.json` to encode whole documents. Raise `ValueError` if it is none."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a document is text, and does not end it.
    return tokenizer


class ReferenceEncoder:
    """Several threads may use it at once."""

    def __init__(self, tokenizer: Tokenizer, end_id: int | None, dtype: str) -> None:
        self.tokenizer = tokenizer
        self.end_id = end_id
        """The id that follows each text's own, if any."""
        self.dtype = dtype

    def encode(self, texts: pa.Array) -> TokenIds:
        return encode_in_calls(self._encode_at_once, texts, TEXT_BYTES_PER_CALL)

    def _encode_at_once(self, texts: pa.Array) -> TokenIds:
        end_ids = [] if self.end_id is None else [self.end_id]
        encodings = self.tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        ids_by_text = [encoding.ids + end_ids for encoding in encodings]
        ids = np.fromiter(chain.from_iterable(ids_by_text), self.dtype)
        return TokenIds(ids, np.fromiter(map(len, ids_by_text), np.int64))
