"""Gets the rows out of a Parquet file in bounded memory.

A file consists of row groups, and a row group has a *chunk* for each column, which is stored as compressed *pages*.
Arrow holds one page of every column that it is reading, and each column's dictionary. A *band* is as many neighbouring
columns as can be read together.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.columnar.rebatch import join_small, ranges_within
from dj_assets.columnar.sizes import row_sizes
from dj_assets.io.formats.parquet_pages import read_pages
from dj_assets.io.memory_limit import PARQUET_PAGE_COPIES
from dj_assets.io.source_stream import SourceStream
from dj_assets.store.tables import READ_OPTIONS, WRITE_OPTIONS, RowCursor

READ_BUFFER_BYTES = 1 << 20
MIN_BAND_BYTES = 128 << 20
"""The columns of a band may take half of the reader's memory while they are read, and at least this much."""
MAX_COLUMN_BYTES = 3 << 20
"""What reading a long chunk takes with the usual size of pages: a page, a dictionary and the read buffer."""
MAX_ROWS_PER_READ = 1 << 16
LONG_ROW_BYTES = 2_000_000
"""The metadata does not say where the long texts or lists are, so a read leaves room for rows that are this long."""
MIN_UNEVEN_ROWS_PER_READ = 64
MAX_READ_BYTES = 16 << 20
"""Where a chunk's pages are known, a read takes no more rows than come to this much in any of them."""
LARGE_CHUNK_BYTES = 32 << 20
"""A smaller chunk cannot have a page that matters, so its pages are not looked at."""
READ_GROWTH_FACTOR = 4
MAX_DICTIONARY_BYTES_PER_ROW = 1 << 10


def read_parquet(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the row groups that start in the stream's byte range, or of all if it has none."""
    reader = _RowGroupReader(stream)
    byte_range = stream.byte_range
    for index in range(reader.metadata.num_row_groups):
        group = reader.metadata.row_group(index)
        if not group.num_rows:
            continue
        first_column = group.column(0)
        group_start = first_column.dictionary_page_offset or first_column.data_page_offset
        if byte_range is None or byte_range.start <= group_start < byte_range.end:
            yield from reader.read(index)


class _Columns(NamedTuple):
    """Some columns of a row group, and what it takes to read them together."""

    indexes: list[int]
    memory: int
    max_rows_per_read: int

    @classmethod
    def join(cls, parts: Sequence["_Columns"]) -> "_Columns":
        indexes = [index for part in parts for index in part.indexes]
        return cls(indexes, sum(part.memory for part in parts), min(part.max_rows_per_read for part in parts))


class _RowGroupReader:
    def __init__(self, stream: SourceStream) -> None:
        self._stream = stream
        self._content = stream.seekable_content()
        self._file = pq.ParquetFile(self._content, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
        self._scratch: BinaryIO | None = None
        self.metadata = self._file.metadata
        self._schema = self._file.schema_arrow
        self._has_dictionaries = any("dictionary<" in str(kind) for kind in self._schema.types)
        # Parquet has a column for each leaf of a nested field, and those have to be read together.
        paths = self._file.reader.column_paths
        self._columns_by_field = [list(run) for _, run in groupby(range(len(paths)), lambda column: paths[column][0])]
        # A table's strings are categories, which are short, but its lists and other fields may be long.
        has_short_rows = not stream.options.keeps_other_fields and not stream.options.list_columns
        self._may_be_long = [
            _has_uneven_sizes(self._file.schema.column(column)) and not has_short_rows for column in range(len(paths))
        ]

    def read(self, group_index: int) -> Iterator[pa.RecordBatch]:
        group = self.metadata.row_group(group_index)
        fields = [
            _Columns.join([self._plan_column(group, column) for column in columns])
            for columns in self._columns_by_field
        ]
        band_bytes = max(self._stream.context.memory // 2, MIN_BAND_BYTES)
        field_ranges = ranges_within(np.array([field.memory for field in fields]), band_bytes)
        bands = [_Columns.join(fields[field_range]) for field_range in field_ranges]
        if len(bands) == 1:
            return self._read_columns(group_index, bands[0], self._stream.context.batch_bytes)
        return self._read_band_by_band(group_index, bands)

    def _plan_column(self, group: Any, index: int) -> _Columns:
        """Return what it takes to read one column of a row group, or raise if that is too much."""
        chunk = group.column(index)
        max_rows = MAX_ROWS_PER_READ
        if self._may_be_long[index]:
            max_rows = max(self._stream.context.memory // LONG_ROW_BYTES, MIN_UNEVEN_ROWS_PER_READ)
        memory_limit = self._stream.context.memory_limit
        # In a bucket, the header of each page costs a request.
        if chunk.total_uncompressed_size < LARGE_CHUNK_BYTES or not memory_limit.applies:
            memory = min(chunk.total_compressed_size + 2 * chunk.total_uncompressed_size, MAX_COLUMN_BYTES)
            return _Columns([index], memory, max_rows)

        dictionary_bytes = 0
        page_bytes = 0
        for page in read_pages(self._content, chunk):
            dictionary_bytes += page.unpacked_bytes if page.is_dictionary else 0
            page_bytes = max(page_bytes, page.unpacked_bytes)
            if page.values and page.unpacked_bytes:
                max_rows = min(max_rows, MAX_READ_BYTES * page.values // page.unpacked_bytes)
        what = f'{self._stream.label}: a page of the column "{chunk.path_in_schema}"'
        memory_limit.claim(page_bytes, PARQUET_PAGE_COPIES, what, "write the file with smaller row groups")
        return _Columns([index], dictionary_bytes + PARQUET_PAGE_COPIES * page_bytes, max_rows)

    def _read_columns(self, group_index: int, columns: _Columns, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        return join_small(self._read_cautiously(group_index, columns, batch_bytes), batch_bytes)

    def _read_cautiously(self, group_index: int, columns: _Columns, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        """Read one row, and then ever more at a time while they stay within `batch_bytes`.

        The sizes in the metadata are of no use for this, since a dictionary stores a long text once for many rows.
        """
        max_rows = columns.max_rows_per_read
        reader = self._file.reader
        for batch in reader.iter_batches(1, [group_index], columns.indexes, use_threads=False):
            held_bytes = batch.get_total_buffer_size()
            row_bytes = int(row_sizes(batch).sum()) if self._has_dictionaries else held_bytes
            rows = min(batch_bytes * len(batch) // max(row_bytes, 1), READ_GROWTH_FACTOR * len(batch), max_rows)
            # Every read copies the dictionaries of categorical columns, which has to be worth it.
            min_rows = 1 + (held_bytes - row_bytes) // MAX_DICTIONARY_BYTES_PER_ROW
            reader.set_batch_size(max(rows, min_rows, 1))
            yield batch

    def _read_band_by_band(self, group_index: int, bands: Sequence[_Columns]) -> Iterator[pa.RecordBatch]:
        """Decode one band after another to a scratch file, and then put their rows side by side."""
        context = self._stream.context
        if self._scratch is None:
            self._scratch = context.open_scratch_file()
        self._scratch.seek(0)
        sizes = np.zeros(self.metadata.row_group(group_index).num_rows, np.int64)
        cursors = []
        for columns in bands:
            places = []
            first_row = 0
            for batch in self._read_columns(group_index, columns, context.batch_bytes // len(bands)):
                context.stop_if_cancelled()
                places.append(_store_batch(self._scratch, batch))
                sizes[first_row : first_row + len(batch)] += row_sizes(batch)
                first_row += len(batch)
            if first_row != len(sizes):
                raise pa.ArrowInvalid(f"a column has {first_row:,} rows in a row group of {len(sizes):,}")
            cursors.append(RowCursor(_load_batches(self._scratch, places)))

        for rows in ranges_within(sizes, context.batch_bytes):
            parts = [cursor.take(rows.stop - rows.start) for cursor in cursors]
            yield pa.RecordBatch.from_arrays([column for part in parts for column in part.columns], schema=self._schema)


def _has_uneven_sizes(column: Any) -> bool:
    """Return whether a column of the file's schema holds strings, bytes or the items of lists."""
    return bool(column.physical_type == "BYTE_ARRAY" or column.max_repetition_level > 0)


def _store_batch(file: BinaryIO, batch: pa.RecordBatch) -> range:
    """Append a batch to a file, and return the range of bytes that it takes."""
    start = file.tell()
    with pa.ipc.new_stream(file, batch.schema, options=WRITE_OPTIONS) as writer:
        writer.write_batch(batch)
    return range(start, file.tell())


def _load_batches(file: BinaryIO, places: Sequence[range]) -> Iterator[pa.RecordBatch]:
    for place in places:
        file.seek(place.start)
        yield from pa.ipc.open_stream(file.read(len(place)), options=READ_OPTIONS)
