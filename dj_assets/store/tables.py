"""Writes and reads tables, the rows that steps store in the output folder, a batch at a time.

A table is an Arrow IPC stream, and optionally a *skip list*: the positions of the stream's rows that are not in the
table. Filters and dedup write only a new skip list, and so copy no rows. A step that adds to the rows or edits them
writes an *overlay*, a second stream with just that. A table's *digest* is a hash of its values, however stored.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.store.blobs import SMALL_BLOB_BYTES, BlobWriter, put_work_blob
from dj_assets.store.hashing import hash_json
from dj_assets.store.overlays import INSERTED_SUFFIX, apply_overlay, overlay_columns_for, overlay_of_edits
from dj_assets.store.records import Blob, Overlay, Table
from dj_resources.storage import Folder

# Arrow's own threads would only compete with the workers.
WRITE_OPTIONS = pa.ipc.IpcWriteOptions(use_threads=False)
COMPRESSING_OPTIONS = pa.ipc.IpcWriteOptions(use_threads=False, compression=pa.Codec("zstd", compression_level=1))
"""Zstandard at this level more than halves text. LZ4 is hardly faster, and saves only a third."""
READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)

SKIP_LIST_DTYPE = np.dtype("<i8")


class RowDigest:
    """Computes a table's digest, which does not depend on where its batches end.

    To that end each column's values, lengths and null positions go into hashes of their own, which are joined last.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._hashes: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._value_counts: dict[str, int] = defaultdict(int)

    def update(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        self.rows += batch.num_rows
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            self._hash_column(name, column)

    def _hash_column(self, name: str, array: pa.Array) -> None:
        """Add an array to the hashes of its column. The items of lists count as another column."""
        data_type = array.type
        first_position = self._value_counts[name]
        self._value_counts[name] += len(array)
        if array.null_count:
            null_indexes = np.flatnonzero(arrays.to_numpy(array.is_null().cast(pa.uint8())))
            self._hashes[f"{name}/nulls"].update((null_indexes + first_position).data)
            array = array.drop_null()
        if pa.types.is_fixed_size_list(data_type):
            self._hash_column(f"{name}[{data_type.list_size}]", arrays.fixed_size_items(array))
        elif pa.types.is_large_list(data_type):
            self._hashes[f"{name}/lengths"].update(arrays.lengths(array).data)
            self._hash_column(f"{name}[]", array.flatten())
        elif pa.types.is_large_string(data_type) or pa.types.is_large_binary(data_type):
            bounds = arrays.offsets(array)
            self._hashes[f"{name}/lengths"].update((bounds[1:] - bounds[:-1]).data)
            self._hashes[f"{name}/text"].update(memoryview(array.buffers()[2] or b"")[bounds[0] : bounds[-1]])
        else:
            if pa.types.is_boolean(data_type):
                array = array.cast(pa.uint8())
            values = arrays.to_numpy(array)
            self._hashes[f"{name}/{values.dtype.str}"].update(values.data)

    def copy(self) -> "RowDigest":
        copy = RowDigest()
        copy.rows = self.rows
        copy._hashes.update({name: part.copy() for name, part in self._hashes.items()})
        copy._value_counts.update(self._value_counts)
        return copy

    def hexdigest(self) -> str:
        column_names = list(self._value_counts)
        return hash_json([column_names, {name: part.hexdigest() for name, part in self._hashes.items()}])


class TableWriter:
    """Writes a new table, which is thrown away unless `finish` is called. A table without rows takes no file."""

    def __init__(self, folder: Folder, compresses_text: bool = False) -> None:
        self._folder = folder
        self._compresses_text = compresses_text
        self._digest = RowDigest()
        self._small_stream: pa.Buffer | None = None
        """The whole stream, while it has one small batch. Arrow would call a Python file for each part of a batch."""
        self._blob: BlobWriter | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        is_first = self._digest.rows == 0
        self._digest.update(batch)
        if is_first:
            self._options = COMPRESSING_OPTIONS if self._should_compress(batch) else WRITE_OPTIONS
        if is_first and batch.get_total_buffer_size() <= SMALL_BLOB_BYTES:
            self._small_stream = _serialize(batch, self._options)
            return
        if self._small_stream is not None:
            self._append(pa.ipc.open_stream(self._small_stream, options=READ_OPTIONS).read_next_batch())
            self._small_stream = None
        self._append(batch)

    def digest_so_far(self) -> RowDigest:
        return self._digest.copy()

    def _append(self, batch: pa.RecordBatch) -> None:
        if self._blob is None:
            self._blob = BlobWriter(self._folder)
            self._stream = pa.ipc.new_stream(self._blob, batch.schema, options=self._options)
        self._stream.write_batch(batch)

    def _should_compress(self, first_batch: pa.RecordBatch) -> bool:
        """Return whether to compress the stream. Media, hashes and ids would take time, and gain little."""
        if not self._compresses_text:
            return False
        return "text" in first_batch.schema.names and not arrays.has_content(first_batch, "_media")

    def finish(self) -> Table:
        if self._small_stream is not None:
            stream = put_work_blob(self._folder, self._small_stream.to_pybytes(), ".arrow")
            self._small_stream = None
        elif self._blob is not None:
            self._stream.close()
            stream = self._blob.finish(".arrow")
        else:
            return Table()
        return Table(self._digest.hexdigest(), self._digest.rows, stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._blob:
            self._blob.__exit__()


def _serialize(batch: pa.RecordBatch, options: pa.ipc.IpcWriteOptions) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


class SubsetWriter:
    """Writes a table that is some of the rows of another, its parent, as the parent's stream with a new skip list."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._digest = RowDigest()
        self._keep_masks: list[arrays.NumpyArray] = []

    def write(self, batch: pa.RecordBatch, keep: arrays.NumpyArray) -> None:
        """Keep the rows where the mask is true. Call this for every batch of the parent, in order."""
        self._digest.update(arrays.filter_rows(batch, keep))
        self._keep_masks.append(keep)

    def finish(self, parent: Table) -> Table:
        if not self._digest.rows:
            return Table()
        if self._digest.rows == parent.rows:
            return parent
        return subset_of(self._folder, parent, np.concatenate(self._keep_masks), self._digest)


def subset_of(folder: Folder, parent: Table, keep: arrays.NumpyArray, digest: RowDigest) -> Table:
    """Return the table of the parent's rows where the mask is true. `digest` is that of those rows."""
    already_skipped = _read_skip_list(folder, parent.skip)
    dropped_indexes = np.flatnonzero(~keep)
    # A row's position in the stream is its index in the parent, plus the rows before it that the parent skips.
    parent_rows_before_skip = already_skipped - np.arange(len(already_skipped))
    dropped_positions = dropped_indexes + np.searchsorted(parent_rows_before_skip, dropped_indexes, "right")
    skip_list = np.union1d(already_skipped, dropped_positions).astype(SKIP_LIST_DTYPE)
    skip = put_work_blob(folder, skip_list.tobytes(), ".skip") if len(skip_list) else None
    return parent._replace(digest=digest.hexdigest(), rows=digest.rows, skip=skip)


class OverlayWriter(TableWriter):
    """Writes a table that is another, its parent, with columns or fields added. The parent's rows are not copied."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._whole_digest = RowDigest()

    def add(self, batch: pa.RecordBatch, additions: pa.RecordBatch) -> None:
        """Call this for every batch of the parent, in order. `apply_overlay` says what `additions` holds."""
        self.write(additions)
        self._whole_digest.update(apply_overlay(batch, additions))

    def finish_over(self, parent: Table) -> Table:
        stream = self.finish().stream
        if stream is None:
            return Table()
        overlays = (*parent.overlays, Overlay(stream, parent.skip))
        return parent._replace(digest=self._whole_digest.hexdigest(), overlays=overlays)


class EditWriter(OverlayWriter):
    """Writes a table that is its parent with some strings changed. Only the differences are stored."""

    def add_edited(self, batch: pa.RecordBatch, edited: pa.RecordBatch) -> None:
        """Call this or `add_edits` for every batch of the parent, in order."""
        self.add_edits(overlay_of_edits(batch, edited), edited)

    def add_edits(self, edits: pa.RecordBatch, edited: pa.RecordBatch) -> None:
        """Like `add_edited`, for a caller that has had another thread call `overlay_of_edits`."""
        self.write(edits)
        self._whole_digest.update(edited)

    def _should_compress(self, first_batch: pa.RecordBatch) -> bool:
        """Edits of text are few, and their counts are mostly zero bytes. New images would not shrink."""
        return not arrays.has_content(first_batch, f"_media{INSERTED_SUFFIX}")


class RowCursor:
    """Hands out a table's rows in batches of any size, to read it alongside a table whose batches end elsewhere."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._unread: pa.RecordBatch | None = None

    def rows_in_batch(self) -> int:
        """Return how many rows can be taken from one stored batch. The table must have some left."""
        self._unread = self._unread or next(self._batches)
        return len(self._unread)

    def take(self, count: int) -> pa.RecordBatch:
        """Return the next `count` rows. The table must have that many left."""
        parts = []
        while count:
            batch = self._unread or next(self._batches)  # A batch without rows is false.
            part = batch[:count]
            parts.append(part)
            self._unread = batch[len(part) :]
            count -= len(part)
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def read_table(folder: Folder, table: Table, *columns: str) -> Iterator[pa.RecordBatch]:
    """Yield a table's rows, with these columns or else all of them, in batches that are never empty."""
    if table.stream is None:
        return
    if table.byte_range:
        for batch in _read_from_bundle(folder, table.stream, *table.byte_range):
            yield batch.select(columns) if columns else batch
        return
    if table.skip is None and not table.overlays:
        for batch in _read_stream(folder, table.stream, columns):
            yield batch.select(columns) if columns else batch
        return
    skip_list = _read_skip_list(folder, table.skip)
    overlays = [_OverlayReader(folder, overlay) for overlay in table.overlays]
    start = 0
    for batch in _read_stream(folder, table.stream, columns):
        end = start + batch.num_rows
        is_in_table = _unskipped_mask(skip_list, start, end)
        batch = arrays.filter_rows(_only_columns(batch, columns), is_in_table)
        for overlay in overlays:
            if additions := overlay.read(start, is_in_table):
                batch = apply_overlay(batch, _only_columns(additions, overlay_columns_for(columns)))
        start = end
        if is_in_table.any():
            yield batch.select(columns) if columns else batch


def _only_columns(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    """Return those of the columns that the batch has, or the whole batch if none is named."""
    return batch.select([name for name in columns if name in batch.schema.names]) if columns else batch


def _read_stream(folder: Folder, stream: Blob, columns: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    """Yield a stream's batches. Columns that are not named may be left out, which saves unpacking them."""
    if stream.size <= SMALL_BLOB_BYTES:
        # Arrow would ask a Python file for each part of each message, and take the GIL every time.
        yield from pa.ipc.open_stream(pa.BufferReader(folder.read_required(stream.path)), options=READ_OPTIONS)
        return
    with folder.open(stream.path, stream.size) as file:
        reader = pa.ipc.open_stream(file, options=READ_OPTIONS)
        if columns:
            # One column is read even if all that are named are in overlays, since naming none means all.
            indexes = [index for index, name in enumerate(reader.schema.names) if name in columns] or [0]
            file.seek(0)
            reader = pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=indexes))
        yield from reader


def _read_from_bundle(folder: Folder, bundle: Blob, start: int, end: int) -> Iterator[pa.RecordBatch]:
    with folder.open(bundle.path, bundle.size, until=end) as file:
        file.seek(start)
        yield from pa.ipc.open_stream(file, options=READ_OPTIONS)


class _OverlayReader:
    def __init__(self, folder: Folder, overlay: Overlay) -> None:
        self._skip_list = _read_skip_list(folder, overlay.skip)
        self._cursor = RowCursor(_read_stream(folder, overlay.stream))

    def read(self, start: int, is_wanted: arrays.NumpyArray) -> pa.RecordBatch | None:
        """Return the additions to the wanted rows among those from the position `start` of the table's stream on."""
        is_in_overlay = _unskipped_mask(self._skip_list, start, start + len(is_wanted))
        if not is_in_overlay.any():
            return None
        return arrays.filter_rows(self._cursor.take(int(is_in_overlay.sum())), is_wanted[is_in_overlay])


def _read_skip_list(folder: Folder, skip: Blob | None) -> arrays.NumpyArray:
    if skip is None:
        return np.empty(0, np.int64)
    return np.frombuffer(folder.read_required(skip.path), SKIP_LIST_DTYPE)


def _unskipped_mask(skip_list: arrays.NumpyArray, start: int, end: int) -> arrays.NumpyArray:
    """Return for each position from `start` to just before `end` whether the sorted skip list lacks it."""
    first, last = np.searchsorted(skip_list, (start, end))
    mask = np.ones(end - start, bool)
    mask[skip_list[first:last] - start] = False
    return mask
