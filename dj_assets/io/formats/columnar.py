"""Reads Parquet, and Arrow's IPC files and streams, which Hugging Face's `save_to_disk` writes.

`parquet` and `arrow_ipc` get record batches out of a file, this module gives them an even size, and `columnar_fields`
turns them into records.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from dj_assets.columnar.rebatch import cut_by_bytes
from dj_assets.io.byte_lines import MIN_ROW_BYTES
from dj_assets.io.formats.columnar_fields import parse_batches
from dj_assets.io.memory_limit import RECORD_COPIES
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

MIN_GROUP_FILL = 0.75
"""The share of its target size at which `_regroup` closes a group of batches. Parquet's row groups are unrelated."""
JSON_FIELD_BYTES = 8
"""What writing a field as JSON adds to its name and its value."""


def read(stream: SourceStream) -> Iterator[Work]:
    try:
        for batches, size in _regroup(stream):
            yield Work(size, partial(parse_batches, batches, stream.options, stream.label))
    except (pa.ArrowException, OSError) as error:
        raise stream.error(f"the file is cut short or damaged ({error}).") from None


def read_batches(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the file's rows with all their columns. A damaged file raises an ArrowException or an OSError."""
    if stream.format == "parquet":
        from dj_assets.io.formats.parquet import read_parquet

        return read_parquet(stream)
    from dj_assets.io.formats.arrow_ipc import read_ipc

    return read_ipc(stream)


def _regroup(stream: SourceStream) -> Iterator[tuple[list[pa.RecordBatch], int]]:
    """Yield groups of batches whose rows will take about `batch_bytes`, each with that size."""
    target_size = stream.context.batch_bytes
    group: list[pa.RecordBatch] = []
    group_size = 0
    for batch in read_batches(stream):
        extra_row_bytes = MIN_ROW_BYTES
        if stream.options.keeps_other_fields:
            extra_row_bytes += sum(len(name) + JSON_FIELD_BYTES for name in batch.schema.names)
        for batch_slice, size in cut_by_bytes(batch, target_size, extra_row_bytes):
            if len(batch_slice) == 1:
                stream.context.memory_limit.claim(size, RECORD_COPIES, f"{stream.label}: a row")
            # A large row stays alone, since joining would copy it.
            if group and (size > target_size or batch_slice.schema != group[0].schema):
                yield group, group_size
                group = []
                group_size = 0
            group.append(batch_slice)
            group_size += size
            if group_size >= target_size * MIN_GROUP_FILL:
                yield group, group_size
                group = []
                group_size = 0
    if group:
        yield group, group_size
