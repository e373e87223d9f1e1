"""Writes and reads *sorted files*: rows in the order of their first column, of which a reader fetches only some.

The first column holds unsigned integers, called the rows' *keys* here. A file is a series of *blocks*, each an Arrow
record batch. After them come the Arrow schema, a *directory* with a line for each block, and a trailer of fixed size.
The directory has each block's hash, so whatever is read is checked, and nothing else has to be read for that.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays, searching
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Blob
from dj_resources.compute import read_ahead
from dj_resources.errors import UserError
from dj_resources.storage import Folder

BLOCK_ROWS = 8192
MAX_KEY = 2**64 - 1
DIRECTORY_LINE = np.dtype([(name, "<u8") for name in ("first_key", "last_key", "rows", "start", "end", "hash")])
TRAILER = struct.Struct("<QQQ")
"""Where the schema starts, where the directory starts, and the hash of those two parts."""
TAIL_BYTES = 1 << 18
"""So much of a file's end is read at first. That is the whole of a small file, and the directory of most others."""
MAX_READ_BYTES = 4 << 20
MAX_GAP_BYTES = 1 << 18
"""Blocks that are no further apart than this are read together, which saves a request to a bucket."""
MAX_PARALLEL_READS = 8


class DamagedFile(UserError):
    """A sorted file is missing, or does not hold what was written. It has been deleted, to be made again."""


class SortedFileWriter:
    """Writes a sorted file, which is thrown away unless `finish` is called."""

    def __init__(self, folder: Folder) -> None:
        self._file = BlobWriter(folder)
        self._lines: list[tuple[int, ...]] = []

    def write(self, batch: pa.RecordBatch) -> None:
        """Add rows that are in the order of their keys, and come after all earlier ones."""
        self._schema = batch.schema
        keys = arrays.to_numpy(batch.column(0))
        for first_row in range(0, len(batch), BLOCK_ROWS):
            block = batch.slice(first_row, BLOCK_ROWS)
            data = block.serialize()
            start = self._file.size
            self._file.write(data)
            key_range = (keys[first_row], keys[first_row + len(block) - 1])
            self._lines.append((*key_range, len(block), start, self._file.size, xxhash.xxh3_64_intdigest(data)))

    def finish(self) -> Blob | None:
        """Store the file, unless it has no rows."""
        if not self._lines:
            return None
        schema = self._schema.serialize().to_pybytes()
        footer = schema + np.array(self._lines, DIRECTORY_LINE).tobytes()
        schema_start = self._file.size
        self._file.write(footer)
        self._file.write(TRAILER.pack(schema_start, schema_start + len(schema), xxhash.xxh3_64_intdigest(footer)))
        return self._file.finish(".sorted")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.__exit__()


def write_sorted_file(folder: Folder, batches: Iterable[pa.RecordBatch]) -> Blob | None:
    """Store batches that are in the order of their keys. Return None if they have no rows."""
    with SortedFileWriter(folder) as writer:
        for batch in batches:
            writer.write(batch)
            del batch  # Otherwise it stays in memory while the next one is made.
        return writer.finish()


class SortedFile:
    """Reads parts of a sorted file. Any method may raise `DamagedFile`."""

    def __init__(self, folder: Folder, blob: Blob) -> None:
        self._folder = folder
        self._blob = blob
        self._tail_start = max(blob.size - TAIL_BYTES, 0)
        self._tail = self._download(self._tail_start, blob.size)

        footer_end = blob.size - TRAILER.size
        schema_start, directory_start, footer_hash = TRAILER.unpack(self._tail[-TRAILER.size :])
        if not schema_start < directory_start < footer_end:
            raise self._discard()
        footer = self._read_bytes(schema_start, footer_end)
        schema_size = directory_start - schema_start
        if xxhash.xxh3_64_intdigest(footer) != footer_hash or (len(footer) - schema_size) % DIRECTORY_LINE.itemsize:
            raise self._discard()
        self._schema = pa.ipc.read_schema(pa.py_buffer(footer[:schema_size]))
        self._directory = np.frombuffer(footer[schema_size:], DIRECTORY_LINE)
        self.first_keys = self._directory["first_key"].copy()
        """The first key of each block."""
        self.block_rows = self._directory["rows"].astype(np.int64)
        self._last_keys = self._directory["last_key"].copy()

    def read_range(self, low: int = 0, high: int = MAX_KEY) -> Iterator[pa.RecordBatch]:
        """Yield the rows whose keys are from `low` to `high`, both included, in batches that are never empty."""
        for batch in self._read_blocks(self._blocks_between(low, high)):
            keys = _keys_of(batch)
            start = np.searchsorted(keys, np.uint64(low), "left")
            end = np.searchsorted(keys, np.uint64(high), "right")
            if end > start:
                yield batch[start:end]

    def look_up(self, wanted_keys: NumpyArray) -> Iterator[pa.RecordBatch]:
        """Yield the rows that have one of these keys, which must be sorted and distinct, in order."""
        if len(wanted_keys) == 0:
            return
        wanted_keys = wanted_keys.astype(np.uint64, copy=False)
        blocks = self._blocks_between(wanted_keys[0], wanted_keys[-1])
        keys_before = np.searchsorted(wanted_keys, self.first_keys[blocks], "left")
        keys_up_to_end = np.searchsorted(wanted_keys, self._last_keys[blocks], "right")
        for batch in self._read_blocks(blocks[keys_up_to_end > keys_before]):
            rows = searching.find_all(_keys_of(batch), wanted_keys)
            if len(rows):
                yield batch.take(arrays.from_numpy(rows))

    def _blocks_between(self, low: int, high: int) -> NumpyArray:
        first = np.searchsorted(self._last_keys, np.uint64(low), "left")
        return np.arange(first, np.searchsorted(self.first_keys, np.uint64(high), "right"))

    def _read_blocks(self, blocks: NumpyArray) -> Iterator[pa.RecordBatch]:
        """Yield one batch for each group of blocks that are read together."""
        groups: list[list[tuple[int, int, int]]] = []
        for start, end, block_hash in self._directory[["start", "end", "hash"]][blocks].tolist():
            if not groups or start - groups[-1][-1][1] > MAX_GAP_BYTES or end - groups[-1][0][0] > MAX_READ_BYTES:
                groups.append([])
            groups[-1].append((start, end, block_hash))
        parallel_reads = min(self._folder.parallel_requests, MAX_PARALLEL_READS, max(len(groups), 1))
        return read_ahead(self._read_group, groups, parallel_reads)

    def _read_group(self, group: list[tuple[int, int, int]]) -> pa.RecordBatch:
        group_start = group[0][0]
        data = self._read_bytes(group_start, group[-1][1])
        batches = []
        for start, end, block_hash in group:
            block = data[start - group_start : end - group_start]
            if xxhash.xxh3_64_intdigest(block) != block_hash:
                raise self._discard()
            batches.append(pa.ipc.read_record_batch(pa.py_buffer(block), self._schema))
        return pa.concat_batches(batches)

    def _read_bytes(self, start: int, end: int) -> memoryview:
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : end - self._tail_start]
        return self._download(start, end)

    def _download(self, start: int, end: int) -> memoryview:
        try:
            with self._folder.open(self._blob.path, self._blob.size, until=end) as file:
                file.seek(start)
                return memoryview(file.read(end - start))
        except FileNotFoundError:
            raise self._discard() from None

    def _discard(self) -> DamagedFile:
        """Delete the file, so that every result that names it is stale, and return the error to raise."""
        self._folder.remove(self._blob.path)
        return DamagedFile(f"{self._folder.locate(self._blob.path)} was damaged. Run again, to have it made anew.")


def _keys_of(batch: pa.RecordBatch) -> NumpyArray:
    return arrays.to_numpy(batch.column(0)).astype(np.uint64, copy=False)
