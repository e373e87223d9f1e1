"""Reads Parquet, and Arrow's IPC files and streams, which Hugging Face's `save_to_disk` writes.

This module gets record batches out of a file, and `columnar_fields` turns them into records.
"""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from dj_assets.io.formats.columnar_fields import parse_batches
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.store.tables import READ_OPTIONS

PARQUET_BUFFER_BYTES = 1 << 20
MAX_BATCH_ROWS = 1 << 16
SAMPLE_ROWS = 256
"""How many rows are decoded to measure their size, where the file's metadata may understate it."""
MIN_VALUE_BYTES = 8
"""The least that a decoded value is taken to need, however well it is encoded."""
SMALL_ENCODED_VALUE_BYTES = 64
"""A column whose encoded values average fewer bytes than this may hold only indexes into a dictionary."""
MIN_GROUP_FILL = 0.75
"""The share of its target size at which `_regroup` closes a group of batches. Parquet's row groups are unrelated."""
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
"""The marker with which an Arrow IPC stream ends."""


def read(stream: SourceStream) -> Iterator[Work]:
    try:
        for batches in _regroup(read_batches(stream), stream.context.batch_bytes):
            size = sum(batch.nbytes for batch in batches)
            yield Work(size, partial(parse_batches, batches, stream.options, stream.label))
    except (pa.ArrowException, OSError) as error:
        raise stream.error(f"the file is cut short or damaged ({error}).") from None


def read_batches(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the file's rows with all their columns. A damaged file raises an ArrowException or an OSError."""
    if stream.format == "parquet":
        return _read_parquet(stream)
    if stream.head.startswith(b"ARROW1"):
        file = pa.ipc.open_file(stream.seekable_content(), options=READ_OPTIONS)
        return map(file.get_batch, range(file.num_record_batches))
    return _read_arrow_streams(stream)


def _read_parquet(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the row groups that start in the stream's byte range, or of all if it has none."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream.seekable_content(), buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)
    byte_range = stream.byte_range
    for group_index in range(file.num_row_groups):
        group = file.metadata.row_group(group_index)
        if not group.num_rows:
            continue
        first_column = group.column(0)
        group_start = first_column.dictionary_page_offset or first_column.data_page_offset
        if byte_range is None or byte_range.start <= group_start < byte_range.end:
            batch_rows = _rows_per_batch(file, group_index, stream.context.batch_bytes)
            yield from file.iter_batches(batch_rows, [group_index], use_threads=False)


def _rows_per_batch(file: Any, group_index: int, batch_bytes: int) -> int:
    """Estimate how many rows of a Parquet row group decode to `batch_bytes`."""
    group = file.metadata.row_group(group_index)
    columns = [group.column(index) for index in range(group.num_columns)]
    value_count = sum(column.num_values for column in columns)
    decoded_size = max(group.total_byte_size, MIN_VALUE_BYTES * value_count, 1)
    row_count: int = batch_bytes * group.num_rows // decoded_size
    if row_count > SAMPLE_ROWS and any(map(_may_repeat_long_texts, columns)):
        sample = next(file.iter_batches(SAMPLE_ROWS, [group_index], use_threads=False))
        row_count = min(row_count, batch_bytes * len(sample) // max(sample.nbytes, 1))
    return min(max(row_count, 1), MAX_BATCH_ROWS)


def _may_repeat_long_texts(column: Any) -> bool:
    """Return whether a column may look small only because its dictionary stores each long text once."""
    looks_small: bool = column.total_uncompressed_size < SMALL_ENCODED_VALUE_BYTES * column.num_values
    return looks_small and column.has_dictionary_page and column.physical_type == "BYTE_ARRAY"


def _read_arrow_streams(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the rows of one IPC stream, or of several that were joined.

    By itself, Arrow would stop without an error where a writer was killed, and at the end of the first stream.
    """
    file = stream.seekable_content()
    file.seek(-len(END_OF_STREAM), os.SEEK_END)
    if file.read() != END_OF_STREAM:
        raise stream.error("the file is cut short: its Arrow stream has no end marker. Was its writer closed?")
    size = file.tell()
    file.seek(0)
    while file.tell() < size:
        yield from pa.ipc.open_stream(file, options=READ_OPTIONS)


def _regroup(batches: Iterable[pa.RecordBatch], target_size: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield groups of about `target_size` bytes, from batches that may be far smaller or larger."""
    group = []
    group_size = 0
    for batch in batches:
        slice_rows = max(1, target_size * batch.num_rows // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, slice_rows):
            batch_slice = batch.slice(start, slice_rows)
            group.append(batch_slice)
            group_size += batch_slice.nbytes
            if group_size >= target_size * MIN_GROUP_FILL:
                yield group
                group = []
                group_size = 0
    if group:
        yield group
