"""Encodes texts with gigatoken, and hands the few for which its ids could differ to `tokenizers`.

Many texts go to gigatoken as one, with a mark after each. That takes no Python object for each text, and avoids the
library's ragged arrays, whose package is slow to import.
"""

import threading

import gigatoken
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from dj_assets.columnar import arrays
from dj_assets.stages.vocabulary.encoding.doubtful import DoubtfulTexts
from dj_assets.stages.vocabulary.encoding.reference import ReferenceEncoder
from dj_assets.stages.vocabulary.encoding.token_ids import TokenIds, encode_in_calls
from dj_assets.stages.vocabulary.encoding.translation import CUT_MARK, END_MARK, Translation

TEXT_BYTES_PER_CALL = 1 << 20
MAX_UNCUT_BYTES = 2 << 20
"""In its parallel mode, gigatoken encodes up to this much on the calling thread, and lets other threads do the same.
It would cut a longer text and start threads of its own. Its serial mode never does, but serves one thread at a time."""
MAX_CACHE_BYTES_PER_TEXT_BYTE = 25
"""gigatoken remembers every word that it has seen. That can take this much for random words, and real text takes far
less."""
CACHE_GROWTH_FACTOR = 3
"""The cache grows by moving to a table of twice the size, and holds both meanwhile."""
MIN_CACHE_BYTES = 100_000_000


class FastEncoder:
    """Gives the same ids as `reference`. Several threads may use it at once, and it releases the GIL."""

    def __init__(self, translation: Translation, reference: ReferenceEncoder, cache_bytes: int) -> None:
        self._translation = translation
        self._reference = reference
        self._doubtful_texts = DoubtfulTexts(translation.doubtful_characters, translation.doubtful_strings)
        self._cache_bytes = max(cache_bytes, MIN_CACHE_BYTES)
        self._lock = threading.Lock()
        self._tokenizer: gigatoken.Tokenizer | None = None
        self._text_bytes_since_load = 0

    def encode(self, texts: pa.Array) -> TokenIds:
        return encode_in_calls(self._encode_at_once, texts, TEXT_BYTES_PER_CALL)

    def _encode_at_once(self, texts: pa.Array) -> TokenIds:
        is_doubtful = self._doubtful_texts.find(texts)
        if not is_doubtful.any():
            return self._encode_with_gigatoken(texts)
        if is_doubtful.all():
            return self._reference.encode(texts)
        safe_rows = np.flatnonzero(~is_doubtful)
        doubtful_rows = np.flatnonzero(is_doubtful)
        safe = self._encode_with_gigatoken(texts.take(arrays.from_numpy(safe_rows)))
        doubtful = self._reference.encode(texts.take(arrays.from_numpy(doubtful_rows)))
        original_order = np.argsort(np.concatenate([safe_rows, doubtful_rows]))
        lists = pa.concat_arrays([safe.to_lists(), doubtful.to_lists()]).take(arrays.from_numpy(original_order))
        return TokenIds(arrays.to_numpy(lists.flatten()), arrays.lengths(lists))

    def _encode_with_gigatoken(self, texts: pa.Array) -> TokenIds:
        translation = self._translation
        if translation.cuts_at_digits:
            texts = arrays.to_array(pl.Series(texts).str.replace_all(r"\p{N}", f"{CUT_MARK}${{0}}{CUT_MARK}"))
        marked = _join_with_end_marks(texts)
        matrix, _ = self._tokenizer_for(len(marked)).encode_batch_padded(
            gigatoken.BytesSource(marked), pad_id=0, parallel=len(marked) <= MAX_UNCUT_BYTES
        )
        [ids] = matrix
        if translation.cuts_at_digits:
            ids = ids[ids != translation.cut_mark_id]
        end_marks = np.flatnonzero(ids == translation.end_mark_id)
        lengths = np.diff(end_marks, prepend=-1)
        ids = ids.astype(self._reference.dtype)
        if self._reference.end_id is None:
            return TokenIds(np.delete(ids, end_marks), lengths - 1)
        ids[end_marks] = self._reference.end_id
        return TokenIds(ids, lengths)

    def _tokenizer_for(self, text_bytes: int) -> gigatoken.Tokenizer:
        """Return the tokenizer to encode this much more text with. Only a new one has an empty cache."""
        with self._lock:
            if self._tokenizer is None or self._cache_may_be_full():
                self._tokenizer = None  # The old cache is freed first.
                self._tokenizer = gigatoken.Tokenizer.from_json(self._translation.definition)
                self._text_bytes_since_load = 0
            self._text_bytes_since_load += text_bytes
            return self._tokenizer

    def _cache_may_be_full(self) -> bool:
        """gigatoken does not tell the cache's size. The text so far and the size of the process each bound it."""
        if self._text_bytes_since_load * MAX_CACHE_BYTES_PER_TEXT_BYTE <= self._cache_bytes:
            return False
        resident_bytes: int = psutil.Process().memory_info().rss
        return resident_bytes * CACHE_GROWTH_FACTOR > self._cache_bytes


def _join_with_end_marks(texts: pa.Array) -> bytes:
    mark, nothing = arrays.from_bytes([END_MARK.encode(), b""])
    return arrays.value_bytes(pc.binary_join_element_wise(texts.view(arrays.BINARY), nothing, mark)).tobytes()
