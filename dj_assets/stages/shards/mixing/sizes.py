"""Works out how many bytes samples will take in a tar, without writing them.

Where a sample is one row, its *measure* is that size. Where samples join rows, the size depends on which rows come
together, so a row's measure is what it adds to each part of a sample, and the length of its key, which may name one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import in_multiples
from dj_assets.rows.media import part_sizes
from dj_assets.rows.schema import RowSchema
from dj_assets.stages.shards import tar
from dj_assets.stages.shards.mixing.facts import StreamSize
from dj_assets.stages.shards.samples import block_samples, row_samples
from dj_assets.stages.shards.spec import ShardsSpec

NPY_HEADER_BYTES = 128
"""NumPy pads the header of any vector or matrix of numbers to this size."""
BOUNDARY_BYTES = 4
PART_OVERHEAD_BYTES = tar.BLOCK + NPY_HEADER_BYTES + tar.BLOCK // 2
"""What a part's headers and padding take on average."""
PART_PREFIX = "part:"
"""In the measures of blocks, this and a part's extension make the name of a column."""


class SizedSamples(NamedTuple):
    """Consecutive samples of a stream."""

    first_rows: pa.RecordBatch
    """The measures of the row that each sample starts with."""
    sizes: NumpyArray
    skipped_tokens: NumpyArray
    """How many tokens of each of those rows are in earlier samples."""


class Sizer(ABC):
    def __init__(self, spec: ShardsSpec, schema: RowSchema) -> None:
        self._spec = spec
        self._schema = schema

    @abstractmethod
    def measure(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """Return the columns of the measures of labelled rows."""

    @abstractmethod
    def samples(self, measures: Iterable[pa.RecordBatch]) -> Iterator[SizedSamples]:
        """Yield the samples that a stream's rows make, given their measures in order, with any further columns."""

    @abstractmethod
    def add_up(self, rows: pa.RecordBatch) -> dict[str, int]:
        """Return totals of labelled rows, which can be added to those of others."""

    @abstractmethod
    def estimate(self, totals: Mapping[str, int]) -> StreamSize:
        """Return about what rows with these totals take, whichever rows they are joined with."""


def sizer_for(spec: ShardsSpec, schema: RowSchema) -> Sizer:
    if spec.config.pack:
        return _SequenceSizer(spec, schema)
    return _BlockSizer(spec, schema) if spec.rows_per_sample else _RowSizer(spec, schema)


class _RowSizer(Sizer):
    def measure(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        keys = pa.record_batch(_measure_keys(rows))
        parts = row_samples(rows, self._schema).parts
        sizes = _sample_sizes(keys, {extension: _content_sizes(part) for extension, part in parts.items()})
        if arrays.has_content(rows, "_media"):
            for row, media in enumerate(arrays.value_views(rows["_media"])):
                if media:
                    media_sizes = {name: np.array([size]) for name, size in part_sizes(media).items()}
                    sizes[row] += _sample_sizes(keys[row : row + 1], media_sizes)[0]
        return {"size": arrays.from_numpy(sizes)}

    def samples(self, measures: Iterable[pa.RecordBatch]) -> Iterator[SizedSamples]:
        for batch in measures:
            yield SizedSamples(batch, arrays.to_numpy(batch["size"]), np.zeros(batch.num_rows, np.int64))

    def add_up(self, rows: pa.RecordBatch) -> dict[str, int]:
        return {"rows": rows.num_rows, "bytes": int(arrays.to_numpy(self.measure(rows)["size"]).sum())}

    def estimate(self, totals: Mapping[str, int]) -> StreamSize:
        return StreamSize(bytes=totals["bytes"], samples=totals["rows"])


class _BlockSizer(Sizer):
    def measure(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        measures = _measure_keys(rows)
        for extension, part in block_samples(rows, self._schema, 1, lists_keys=self._spec.has_ids).parts.items():
            added_bytes = _content_sizes(part) - self._fixed_bytes(extension)
            measures[PART_PREFIX + extension] = arrays.from_numpy(added_bytes.astype(np.uint32))
        return measures

    @staticmethod
    def _fixed_bytes(extension: str) -> int:
        """Return what a part has besides its rows' bytes. In a JSON list, a row counts with the mark that follows."""
        return NPY_HEADER_BYTES if extension.endswith(".npy") else len("[")

    def samples(self, measures: Iterable[pa.RecordBatch]) -> Iterator[SizedSamples]:
        rows_per_block = self._spec.rows_per_sample
        assert rows_per_block is not None
        for _, batch in in_multiples((("", batch) for batch in measures), rows_per_block):
            starts = np.arange(0, batch.num_rows, rows_per_block)
            contents = {}
            for name in batch.schema.names:
                if name.startswith(PART_PREFIX):
                    added_bytes = np.add.reduceat(arrays.to_numpy(batch[name]), starts, dtype=np.int64)
                    contents[name.removeprefix(PART_PREFIX)] = added_bytes + self._fixed_bytes(name)
            first_rows = batch.take(arrays.from_numpy(starts))
            yield SizedSamples(first_rows, _sample_sizes(first_rows, contents), np.zeros(len(starts), np.int64))

    def add_up(self, rows: pa.RecordBatch) -> dict[str, int]:
        parts = {name: column for name, column in self.measure(rows).items() if name.startswith(PART_PREFIX)}
        return {"rows": rows.num_rows} | {name: int(arrays.to_numpy(column).sum()) for name, column in parts.items()}

    def estimate(self, totals: Mapping[str, int]) -> StreamSize:
        assert self._spec.rows_per_sample is not None
        samples = totals["rows"] / self._spec.rows_per_sample
        part_totals = [total for name, total in totals.items() if name.startswith(PART_PREFIX)]
        return StreamSize(bytes=sum(part_totals) + samples * len(part_totals) * PART_OVERHEAD_BYTES, samples=samples)


class _SequenceSizer(Sizer):
    def measure(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        token_bytes = np.full(rows.num_rows, rows["tokens"].type.value_type.byte_width, np.uint8)
        counts = arrays.lengths(rows["tokens"])
        return _measure_keys(rows) | {
            "tokens": arrays.from_numpy(counts),
            "token_bytes": arrays.from_numpy(token_bytes),
        }

    def samples(self, measures: Iterable[pa.RecordBatch]) -> Iterator[SizedSamples]:
        length = self._spec.config.pack
        assert length is not None
        waiting: list[pa.RecordBatch] = []  # The documents that have tokens which are in no sequence yet.
        position = 0  # Where the first of them starts among all tokens of the stream.
        sequence_count = 0
        for batch in chain(measures, [None]):
            if batch is not None:
                waiting.append(arrays.filter_rows(batch, arrays.to_numpy(batch["tokens"]) > 0))
            if not waiting:
                return
            documents = pa.concat_batches(waiting)
            starts = position + arrays.offsets_from_lengths(arrays.to_numpy(documents["tokens"]))
            padding = 0 if batch is not None else -int(starts[-1]) % length
            end = (int(starts[-1]) + padding) // length
            if end > sequence_count:
                yield self._sequences(documents, starts[:-1], np.arange(sequence_count, end), length)
            finished_documents = int(np.searchsorted(starts[1:], end * length, "right"))
            waiting = [documents[finished_documents:]]
            position = int(starts[finished_documents])
            sequence_count = end

    def add_up(self, rows: pa.RecordBatch) -> dict[str, int]:
        _, tokens = arrays.offsets_and_values(rows["tokens"])
        return {"tokens": len(tokens), "bytes": tokens.nbytes + BOUNDARY_BYTES * rows.num_rows}

    def estimate(self, totals: Mapping[str, int]) -> StreamSize:
        assert self._spec.config.pack is not None
        samples = totals["tokens"] / self._spec.config.pack
        return StreamSize(bytes=totals["bytes"] + samples * 2 * PART_OVERHEAD_BYTES, samples=samples)

    @staticmethod
    def _sequences(documents: pa.RecordBatch, starts: NumpyArray, indexes: NumpyArray, length: int) -> SizedSamples:
        """Return the sequences with these indexes in the stream, given where each document starts in it."""
        firsts = np.searchsorted(starts, indexes * length, "right") - 1
        boundary_counts = np.searchsorted(starts, (indexes + 1) * length) - firsts + 1
        first_rows = documents.take(arrays.from_numpy(firsts))
        contents = {
            "tokens.npy": NPY_HEADER_BYTES + length * arrays.to_numpy(first_rows["token_bytes"]).astype(np.int64),
            "boundaries.npy": NPY_HEADER_BYTES + BOUNDARY_BYTES * boundary_counts,
        }
        sizes = _sample_sizes(first_rows, contents, key_suffix_bytes=len("-p") + tar.count_digits(indexes))
        return SizedSamples(first_rows, sizes, indexes * length - starts[firsts])


def _measure_keys(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    keys = pl.Series(rows["_key"])
    key_bytes = keys.str.len_bytes()
    is_ascii = (key_bytes == keys.str.len_chars()).cast(pl.UInt8)
    return {"key_bytes": arrays.to_array(key_bytes), "key_is_ascii": arrays.to_array(is_ascii)}


def _content_sizes(part: tar.Part) -> NumpyArray:
    sizes: NumpyArray = np.sum([arrays.lengths(column) for column in part], axis=0)
    return sizes


def _sample_sizes(
    measures: pa.RecordBatch, contents: Mapping[str, NumpyArray], key_suffix_bytes: NumpyArray | int = 0
) -> NumpyArray:
    """Return the bytes in a tar of samples that have these rows' keys, given the sizes of their parts by extension."""
    key_bytes = arrays.to_numpy(measures["key_bytes"]).astype(np.int64) + key_suffix_bytes
    key_is_ascii = arrays.to_numpy(measures["key_is_ascii"]) > 0
    sizes = np.zeros(measures.num_rows, np.int64)
    for extension, content_sizes in contents.items():
        name_bytes = key_bytes + len(f".{extension}".encode())
        sizes += tar.member_sizes(name_bytes, key_is_ascii & extension.isascii(), content_sizes)
    return sizes
