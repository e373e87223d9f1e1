"""Parquet, and Arrow's own files, which `save_to_disk` writes."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.detection import spelled_as
from dj_assets.io.json_scan import TURNS
from dj_assets.io.records import Parsed, Work
from dj_assets.io.source_file import Span
from dj_assets.io.source_stream import SourceStream
from dj_assets.recipe import SourceConfig
from dj_assets.rows.serialize import merge_json_objects
from dj_assets.stages.ingest import conversations
from dj_assets.stages.ingest.read_stats import missing_field
from dj_assets.store.tables import READING
from dj_resources.errors import UserError

MAX_BATCH_ROWS, PROBE = 1 << 16, 256
END_OF_STREAM = b"\xff" * 4 + bytes(4)
UNUSUAL = re.compile(
    r"map<|union<|extension<|_view<|run_end_encoded<|decimal256\(|_interval\b|struct<>|halffloat|tz=[+-]"
)
"""Types that Polars cannot write as JSON, or not as it should. Python writes those."""


def read(opened: SourceStream) -> Iterator[Work]:
    try:
        for parts in _regroup(_parquet(opened) if opened.format == "parquet" else _arrow(opened), opened.batch_bytes):
            yield Work(sum(part.nbytes for part in parts), partial(_parse, parts, opened.source, opened.span))
    except (pa.ArrowException, OSError) as error:
        raise opened.error(f"the file is cut short or damaged ({error}).") from None


def _parquet(opened: SourceStream) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    file, span = pq.ParquetFile(opened.seekable(), buffer_size=1 << 20, pre_buffer=False), opened.span
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if not group.num_rows:
            continue
        first = group.column(0)
        if not opened.is_cut or span.start <= (first.dictionary_page_offset or first.data_page_offset) < span.end:
            # Encoded sizes say little about decoded ones, so a value counts for eight bytes at least.
            values = sum(group.column(k).num_values for k in range(group.num_columns))
            rows = opened.batch_bytes * group.num_rows // max(group.total_byte_size, 8 * values, 1)
            if rows > PROBE and any(map(_may_repeat_texts, map(group.column, range(group.num_columns)))):
                probe = next(file.iter_batches(PROBE, [index], use_threads=False))
                rows = min(rows, opened.batch_bytes * len(probe) // max(probe.nbytes, 1))
            yield from file.iter_batches(min(max(rows, 1), MAX_BATCH_ROWS), [index], use_threads=False)


def _may_repeat_texts(column: Any) -> bool:
    """A long text that is stored once can fill every row."""
    is_small: bool = column.total_uncompressed_size < 64 * column.num_values
    return is_small and column.has_dictionary_page and column.physical_type == "BYTE_ARRAY"


def _arrow(opened: SourceStream) -> Iterator[pa.RecordBatch]:
    if opened.head.startswith(b"ARROW1"):
        file = pa.ipc.open_file(opened.seekable(), options=READING)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        # Arrow would stop without a word where a writer was killed, and at the first end of several joined streams.
        size = (stream := opened.seekable()).seek(-len(END_OF_STREAM), os.SEEK_END) + len(END_OF_STREAM)
        if stream.read() != END_OF_STREAM:
            raise opened.error("the file is cut short: its Arrow stream has no end marker. Was its writer closed?")
        stream.seek(0)
        while stream.tell() < size:
            yield from pa.ipc.open_stream(stream, options=READING)


def _regroup(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """Groups of about `size` bytes, from batches that may be far smaller or larger."""
    held, weight = [], 0
    for batch in batches:
        step = max(1, size * batch.num_rows // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, step):
            held.append(batch.slice(start, step))
            weight += held[-1].nbytes
            if weight >= size * 0.75:
                yield held
                held, weight = [], 0
    if held:
        yield held


def _is_numbers(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)))


def _arrays_in(schema: pa.Schema) -> list[str]:
    """Rows of arrays need no text field. But floats beside strings are more likely embeddings of a text."""
    found = [field for field in schema if _is_numbers(field.type)]
    has_strings = any("string" in str(kind) for kind in schema.types)
    if has_strings and not any(pa.types.is_integer(field.type.value_type) for field in found):
        return []
    return [field.name for field in found]


def _parse(parts: list[pa.RecordBatch], source: SourceConfig, span: Span) -> Parsed:
    batch, label = parts[0] if len(parts) == 1 else pa.concat_batches(parts), span.file.label
    batch = batch.rename_columns(present := spelled_as(batch.schema.names, source))
    if len(set(present)) < len(present):
        raise UserError(f'{label}: two columns are called "{max(present, key=present.count)}". Rename one.')
    content = [name for name, setting in source.named.items() if setting in ("source.text", "source.arrays")]
    is_chat = not {*TURNS, *conversations.ANSWERS}.isdisjoint(f.name for f in batch.schema if not _is_numbers(f.type))
    if content == ["text"] and not source.text and "text" not in present and not is_chat and not source.media:
        content = _arrays_in(batch.schema) or content
    columns, parents = {}, {name.partition(".")[0] for name in source.named if name not in present}
    for name in dict.fromkeys([*content, *source.columns, *filter(None, [source.id])]):
        if name in present:
            columns[name] = _column(batch[name], name, name in content and len(source.text) < 2, label)
        elif name.partition(".")[0] in present or source.named[name] == "source.text":
            columns[name] = pa.nulls(len(batch), pa.large_string())
        else:
            raise missing_field(span, name, present, source)
    if wrong := [name for name in source.arrays if not _is_numbers(columns[name].type)]:
        kind = batch[wrong[0]].type if wrong[0] in present else "no column"
        raise UserError(f'{label}: "{wrong[0]}" holds {kind}. source.arrays takes lists of numbers.')
    others = [name for name in present if name in parents or _is_carried(name, content, source)]
    try:
        fields = _as_json(batch.select(others)) if others else None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OverflowError) as error:
        raise UserError(f"{label}: a column cannot be written as JSON ({error}). Set source.keep_fields.") from None
    return Parsed(len(batch), np.arange(len(batch)), columns, fields, names=lambda line: present)


def _is_carried(name: str, content: list[str], source: SourceConfig) -> bool:
    """Leaving out early what `keep_fields` will drop spares writing it as JSON."""
    if source.kind == "table" or (name in content and name != source.id):
        return False
    wanted = (*(source.keep_fields or ()), *source.media_fields, *conversations.FIELDS)
    return source.keep_fields is None or any(
        each.lower().partition(".")[0] == name.lower().partition(".")[0] for each in wanted
    )


def _column(column: pa.Array, name: str, is_content: bool, label: str) -> pa.Array:
    """Lists of numbers and floats stay what they are, and any other single value becomes a string, as in JSON Lines."""
    kind = column.type
    if is_content and _is_numbers(kind):
        item = pa.field("item", kind.value_type)
        return column.cast(pa.list_(item, kind.list_size) if pa.types.is_fixed_size_list(kind) else pa.large_list(item))
    if not is_content and pa.types.is_floating(kind):
        return column.cast(pa.float64())
    try:
        if not (is_content and (pa.types.is_integer(kind) or pa.types.is_floating(kind))):
            return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        pass  # Reported below, with the column's name.
    raise UserError(f'{label}: "{name}" holds {kind}, which cannot be read as UTF-8 text. Name another field.')


def _writable(value: pl.Expr, kind: object) -> pl.Expr:
    """JSON has no bytes, so they go as base64, at any depth."""
    if kind == pl.Binary:
        return value.bin.encode("base64")
    if isinstance(kind, pl.List | pl.Array) and "Binary" in str(kind):
        return value.cast(pl.List(kind.inner)).list.eval(_writable(pl.element(), kind.inner))
    if isinstance(kind, pl.Struct) and "Binary" in str(kind):
        return value.struct.with_fields(_writable(pl.field(field.name), field.dtype) for field in kind.fields)
    return value


def _as_json(batch: pa.RecordBatch) -> pa.Array:
    plain = [field.name for field in batch.schema if not UNUSUAL.search(str(field.type))]
    encoded = pl.repeat("{}", len(batch), eager=True)
    if plain:
        frame = pl.DataFrame(batch.select(plain))
        values = [_writable(pl.nth(index), kind) for index, kind in enumerate(frame.dtypes)]
        encoded = frame.select(pl.struct(values).struct.json_encode()).to_series()
    if len(plain) < batch.num_columns:
        rows = batch.drop_columns(plain).to_pylist(maps_as_pydicts="lossy")
        encoded = merge_json_objects(
            encoded, pl.Series([json.dumps(row, ensure_ascii=False, default=_spelled) for row in rows])
        )
    return arrays.to_array(encoded)


def _spelled(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
