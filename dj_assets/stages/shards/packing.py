"""Joins the tokens of documents and cuts them into sequences of one length, for the setting `shards.pack`.

The sequences do not depend on where the batches happen to end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.engine.task import TaskContext
from dj_assets.store.records import Table

UNUSED_STRING_COLUMNS = ("text", "_fields")
"""These hold most of a row's bytes, and a sequence has nothing of them."""


def read_for_packing(task: TaskContext, table: Table) -> Iterator[pa.RecordBatch]:
    """Yield a table's rows with empty values in the columns that packing has no use for, which are not read."""
    if not table.rows:
        return
    schema = next(task.read(table)).schema
    unused = [field.name for field in schema if field.name in UNUSED_STRING_COLUMNS and field.type == pa.large_string()]
    for batch in task.read(table, *(name for name in schema.names if name not in unused)):
        empty = arrays.empty_values(batch.num_rows, pa.large_string())
        yield arrays.with_columns(batch, **dict.fromkeys(unused, empty))


def pack_sequences(
    batches: Iterable[tuple[str, pa.RecordBatch]], length: int, first_index: int = 0
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield each split's `tokens` in sequences of `length`. Each batch, in or out, is paired with its split's name.

    A split's last sequence is padded with zeros. A sequence's `boundaries` are 0, the start of each further document,
    and the end of the real tokens. Its key is that of its first document, then `-p` and its index in the split,
    counted from `first_index`.
    """
    packers: dict[str, _SequencePacker] = defaultdict(lambda: _SequencePacker(length, first_index))
    for split, batch in batches:
        sequences = packers[split].add(batch)
        if sequences is not None:
            yield split, sequences
    for split, packer in packers.items():
        last_sequence = packer.finish()
        if last_sequence is not None:
            yield split, last_sequence


class _SequencePacker:
    """Holds the tokens of one split that do not fill a sequence yet."""

    def __init__(self, length: int, first_index: int) -> None:
        self._length = length
        self._sequence_count = first_index
        self._tokens: NumpyArray = np.empty(0, np.uint8)
        self._document_starts = np.empty(0, np.int64)
        """Where each document starts in `_tokens`. The first is negative if it began in an earlier sequence."""
        self._document_keys = pl.Series(dtype=pl.String)

    def add(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        """Add documents, and return the sequences that are full, if there are any."""
        offsets, tokens = arrays.offsets_and_values(batch["tokens"])
        has_tokens = np.diff(offsets) > 0
        new_starts = offsets[:-1][has_tokens] + len(self._tokens)
        self._document_starts = np.concatenate([self._document_starts, new_starts])
        self._document_keys = pl.concat([self._document_keys, pl.Series(batch["_key"]).filter(has_tokens)])
        self._tokens = np.concatenate([self._tokens.astype(tokens.dtype), tokens])
        full_sequences = len(self._tokens) // self._length
        return self._take_sequences(full_sequences * self._length)

    def finish(self) -> pa.RecordBatch | None:
        """Return the tokens that are left as a padded sequence, if there are any."""
        return self._take_sequences(len(self._tokens))

    def _take_sequences(self, token_count: int) -> pa.RecordBatch | None:
        """Remove the first `token_count` tokens, and return them as sequences."""
        if token_count == 0:
            return None
        sequence_starts = np.arange(0, token_count, self._length)
        tokens = self._tokens[:token_count]
        if padding := -token_count % self._length:
            tokens = np.pad(tokens, (0, padding))
        sequences = pa.record_batch(
            {
                "_key": self._sequence_keys(sequence_starts),
                "tokens": arrays.from_numpy(tokens.reshape(-1, self._length)),
                "boundaries": self._boundaries(sequence_starts, token_count),
            }
        )
        self._sequence_count += len(sequence_starts)
        self._drop_tokens(token_count)
        return sequences

    def _sequence_keys(self, sequence_starts: NumpyArray) -> pa.Array:
        first_documents = np.searchsorted(self._document_starts, sequence_starts, "right") - 1
        numbers = pl.int_range(self._sequence_count, self._sequence_count + len(sequence_starts), eager=True)
        return arrays.to_array(self._document_keys.gather(first_documents) + "-p" + numbers.cast(pl.String))

    def _boundaries(self, sequence_starts: NumpyArray, token_count: int) -> pa.Array:
        """Return the list of boundaries of each sequence. A *segment* is the part of a document in one sequence."""
        is_taken = (self._document_starts > 0) & (self._document_starts < token_count)
        segment_starts = np.union1d(sequence_starts, self._document_starts[is_taken])
        segment_offsets = np.append(np.searchsorted(segment_starts, sequence_starts), len(segment_starts))
        real_lengths = np.minimum(token_count - sequence_starts, self._length)
        boundaries = np.insert(segment_starts % self._length, segment_offsets[1:], real_lengths)
        # Each sequence has one more boundary than it has segments.
        boundary_offsets = segment_offsets + np.arange(len(segment_offsets))
        return arrays.lists_from_values(boundary_offsets, boundaries.astype(np.int32))

    def _drop_tokens(self, token_count: int) -> None:
        current_document = int(np.searchsorted(self._document_starts, token_count, "right")) - 1
        self._tokens = self._tokens[token_count:]
        self._document_starts = self._document_starts[current_document:] - token_count
        self._document_keys = self._document_keys[current_document:]
