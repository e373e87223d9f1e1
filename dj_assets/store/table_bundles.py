"""Stores many small tables in a few files, called *bundles*, so that looking up their result takes few requests.

A bundle is several Arrow IPC streams, end to end. Each of its tables has it as `stream`, and a `byte_range`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

import pyarrow as pa

from dj_assets.store.blobs import BlobWriter
from dj_assets.store.records import Blob, Table
from dj_assets.store.tables import WRITE_OPTIONS, RowDigest
from dj_resources.storage import Folder

BUNDLE_BYTES = 16 << 20
"""A bundle ends with the table that takes it to this size."""
MIN_USED_BYTES = 1 << 20
MIN_USED_SHARE = 0.25
"""A bundle is *sparse* if the tables that are still used take less than this share of it, or than `MIN_USED_BYTES`."""
MAX_SPARSE_BUNDLES = 8


def write_bundles(folder: Folder, tables: Iterable[tuple[str, Iterable[pa.RecordBatch]]]) -> dict[str, Table]:
    """Store tables, each given as its name and its batches. Every table must have a batch."""
    stored: dict[str, Table] = {}
    remaining = iter(tables)
    while first_table := next(remaining, None):
        bundled = {}
        with BlobWriter(folder) as bundle:
            for name, batches in chain([first_table], remaining):
                bundled[name] = _append_stream(bundle, batches)
                if bundle.size >= BUNDLE_BYTES:
                    break
            blob = bundle.finish(".bundle")
        stored |= {name: table._replace(stream=blob) for name, table in bundled.items()}
    return stored


def _append_stream(bundle: BlobWriter, batches: Iterable[pa.RecordBatch]) -> Table:
    start = bundle.size
    digest = RowDigest()
    remaining = iter(batches)
    first_batch = next(remaining)
    with pa.ipc.new_stream(bundle, first_batch.schema, options=WRITE_OPTIONS) as stream:
        for batch in chain([first_batch], remaining):
            digest.update(batch)
            stream.write_batch(batch)
    return Table(digest.hexdigest(), digest.rows, byte_range=(start, bundle.size))


def worth_keeping(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return those of an earlier result's tables that a new result should share. It should write the others again.

    If it shared them all, a long series of results would come to depend on ever more bundles, each of them little used.
    """
    used_bytes = Counter[Blob]()
    for table in tables.values():
        if table.stream and table.byte_range:
            start, end = table.byte_range
            used_bytes[table.stream] += end - start
    sparse = {blob for blob, used in used_bytes.items() if used < max(MIN_USED_BYTES, MIN_USED_SHARE * blob.size)}
    if len(sparse) <= MAX_SPARSE_BUNDLES:
        return dict(tables)
    return {name: table for name, table in tables.items() if table.stream not in sparse}
