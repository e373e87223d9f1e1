"""Tables in the store: written and read as Arrow streams, a batch at a time."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from dj_assets.columnar import arrays
from dj_assets.store.blobs import BlobWriter, put_work_blob
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Table
from dj_resources.storage import Folder

# Arrow's own threads would only compete with the workers.
WRITING = pa.ipc.IpcWriteOptions(use_threads=False)
READING = pa.ipc.IpcReadOptions(use_threads=False)


class RowDigest:
    """Hashes each column's values as separate streams, so that where batches end makes no difference."""

    def __init__(self) -> None:
        self.rows = 0
        self._streams: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._seen: dict[str, int] = defaultdict(int)

    def update(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self.rows += batch.num_rows
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                self._feed(name, column)

    def _feed(self, name: str, array: pa.Array) -> None:
        kind, first = array.type, self._seen[name]
        self._seen[name] += len(array)
        if array.null_count:
            missing = np.flatnonzero(arrays.to_numpy(array.is_null().cast(pa.uint8())))
            self._streams[f"{name}/nulls"].update((missing + first).data)
            array = array.drop_null()
        if pa.types.is_fixed_size_list(kind):
            self._feed(f"{name}[{kind.list_size}]", array.flatten())
        elif pa.types.is_large_list(kind):
            self._streams[f"{name}/lengths"].update(arrays.lengths(array).data)
            self._feed(f"{name}[]", array.flatten())
        elif pa.types.is_large_string(kind) or pa.types.is_large_binary(kind):
            self._streams[f"{name}/lengths"].update(arrays.lengths(array).data)
            self._streams[f"{name}/text"].update(arrays.content(array).data)
        else:
            values = arrays.to_numpy(array.cast(pa.uint8()) if pa.types.is_boolean(kind) else array)
            self._streams[f"{name}/{values.dtype.str}"].update(values.data)

    def hexdigest(self) -> str:
        return hash_json([list(self._seen), {name: stream.hexdigest() for name, stream in self._streams.items()}])


class TableWriter:
    """Writes nothing until the first row comes."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._digest = RowDigest()
        self._blob: BlobWriter | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        if self._blob is None:
            self._blob = BlobWriter(self._folder)
            self._stream = pa.ipc.new_stream(self._blob, batch.schema, options=WRITING)
        self._digest.update(batch)
        self._stream.write_batch(batch)

    def finish(self) -> Table:
        if self._blob is None:
            return Table()
        self._stream.close()
        return Table(self._digest.hexdigest(), self._digest.rows, self._blob.finish(".arrow"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._blob:
            self._blob.__exit__()


class SubsetWriter:
    """Some rows of another table. Only the positions that are left out are stored, so the rows are not copied."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._digest = RowDigest()
        self._masks: list[arrays.Array] = []

    def write(self, batch: pa.RecordBatch, keep: arrays.Array) -> None:
        """Call this for each batch of the whole table, in order."""
        self._digest.update(arrays.take(batch, keep))
        self._masks.append(keep)

    def finish(self, whole: Table) -> Table:
        if not self._digest.rows:
            return Table()
        if self._digest.rows == whole.rows:
            return whole
        before = _skipped(self._folder, whole)
        dropped = np.flatnonzero(~np.concatenate(self._masks))
        dropped += np.searchsorted(before - np.arange(len(before)), dropped, "right")  # Now positions in the stream.
        skip = put_work_blob(self._folder, np.union1d(before, dropped).astype("<i8").tobytes(), ".skip")
        return Table(self._digest.hexdigest(), self._digest.rows, whole.stream, skip)


class Cursor:
    """Reads a table in step with another, whose batches end elsewhere."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._rest: pa.RecordBatch | None = None

    def take(self, count: int) -> pa.RecordBatch:
        parts = []
        while count:
            batch = self._rest or next(self._batches)
            parts.append(batch[:count])
            self._rest = batch[len(parts[-1]) :]
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def _skipped(folder: Folder, table: Table) -> arrays.Array:
    if table.skip is None:
        return np.empty(0, np.int64)
    with folder.open(table.skip.path) as file:
        return np.frombuffer(file.read(), "<i8")


def read_table(folder: Folder, table: Table, *columns: str) -> Iterator[pa.RecordBatch]:
    """A table's rows, in batches that are never empty, with these columns or all of them."""
    if table.stream is None:
        return
    skipped, start = _skipped(folder, table), 0
    with folder.open(table.stream.path) as file:
        for batch in pa.ipc.open_stream(file, options=READING):
            end = start + batch.num_rows
            if columns:
                batch = batch.select(columns)
            if table.skip:
                keep = np.ones(end - start, bool)
                keep[skipped[slice(*np.searchsorted(skipped, (start, end)))] - start] = False
                batch = arrays.take(batch, keep)
            start = end
            if batch.num_rows:
                yield batch
