"""Writes a piece's rows as Parquet, JSON Lines, TSV or Megatron's tokens, with a file for each split and format.

A piece is a part that the source is cut into. A file is named `<split>.<extension>`. Megatron's format has two files
for each split: the tokens, whose extension is their NumPy type, and the `lengths` of the documents, in tokens. These
are joined with those of the other pieces when the dataset is published. Where conversations come to need other columns
than a Parquet file has, they go on in `<split>.parquet.1` and so on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import LabelledBatch, in_row_groups
from dj_assets.engine.task import TaskContext
from dj_assets.natural_order import natural_order
from dj_assets.publish.chat_columns import chat_arrays, exported_chats, for_trainers, infer_types
from dj_assets.publish.column_types import ColumnTypes, merge_columns
from dj_assets.publish.megatron import TYPE_CODES
from dj_assets.rows.chats import first_dialogue
from dj_assets.rows.layout import without_kept_columns
from dj_assets.rows.schema import INTERNAL_COLUMNS, RowSchema, list_array_name
from dj_assets.rows.serialize import as_json, with_chat_in_fields, without_unneeded_media
from dj_assets.rows.splits import Splitter
from dj_assets.store.blobs import BlobWriter

# A Parquet row group's limits are fixed, so that the file's bytes do not follow the size of a batch.
TABLE_ROWS_PER_GROUP = 1 << 16
TABLE_BYTES_PER_GROUP = 64 << 20
DOCUMENT_ROWS_PER_GROUP = 1 << 11
DOCUMENT_BYTES_PER_GROUP = 16 << 20
PARQUET_WRITER_BYTES = 80 << 20
"""About what it takes to gather and encode one row group."""


class MissingTokensError(Exception):
    """Megatron's format was asked for, and the rows have no array of integers called `tokens`."""


def write_formats(
    task: TaskContext,
    formats: Collection[str],
    schema: RowSchema,
    batches: Iterable[pa.RecordBatch],
    splitter: Splitter,
) -> bool:
    """Write the rows in these formats, put the files in `task.result.files`, and return whether any is a chat."""
    files: dict[str, BlobWriter] = defaultdict(task.blob)
    has_chats = False

    def encode(split_batch: LabelledBatch) -> tuple[str, pa.RecordBatch, dict[str, NumpyArray]]:
        split, batch = split_batch
        return split, batch, _encode_appendable(task, batch, schema, formats)

    def write_appendable() -> Iterator[LabelledBatch]:
        """Write all formats but Parquet, and pass on the rows for that."""
        nonlocal has_chats
        published = (without_kept_columns(without_unneeded_media(batch), schema) for batch in batches)
        split_batches = chain.from_iterable(map(splitter.split, published))
        for split, batch, contents in task.map(encode, split_batches):
            has_chats |= first_dialogue(batch) is not None
            for extension, content in contents.items():
                files[f"{split}.{extension}"].write(content)
            if "parquet" in formats:
                yield split, _parquet_rows(task, batch, schema)

    group_rows = TABLE_ROWS_PER_GROUP if schema.is_table else DOCUMENT_ROWS_PER_GROUP
    group_bytes = TABLE_BYTES_PER_GROUP if schema.is_table else DOCUMENT_BYTES_PER_GROUP
    if "parquet" in formats:
        task.reserve(PARQUET_WRITER_BYTES)
    parquet_files: dict[str, _ParquetFiles] = {}
    for split, group in in_row_groups(write_appendable(), group_rows, group_bytes):
        if split not in parquet_files:
            parquet_files[split] = _ParquetFiles(task, files, f"{split}.parquet")
        parquet_files[split].write(group)
        del group  # Otherwise it stays in memory while the next group fills.
    for split_files in parquet_files.values():
        split_files.close()
    task.result.files = {name: files[name].finish() for name in sorted(files, key=natural_order)}
    return has_chats


class _ParquetFiles:
    """Writes one split's row groups. It begins another file when the columns of its conversations widen."""

    def __init__(self, task: TaskContext, files: Mapping[str, BlobWriter], name: str) -> None:
        self._task = task
        self._files = files
        self._name = name
        self._writers: list[pq.ParquetWriter] = []
        self._chat_types: ColumnTypes = {}

    def write(self, group: pa.RecordBatch) -> None:
        if "_chat" in group.schema.names:
            group = self._with_chat_columns(group)
        if not self._writers or group.schema != self._writers[-1].schema:
            self.close()
            name = f"{self._name}.{len(self._writers)}" if self._writers else self._name
            writer = pq.ParquetWriter(self._files[name], group.schema, compression="zstd")
            self._writers.append(self._task.enter_context(writer))
        self._writers[-1].write_batch(group)

    def _with_chat_columns(self, group: pa.RecordBatch) -> pa.RecordBatch:
        other_columns = group.drop_columns(["_chat"])
        if not self._chat_types and not arrays.has_content(group, "_chat"):
            return other_columns
        processes = self._task.compute.processes
        chats = pl.Series(group["_chat"])
        self._chat_types = merge_columns([self._chat_types, infer_types(processes, chats)])
        return arrays.with_columns(other_columns, **chat_arrays(processes, chats, self._chat_types))

    def close(self) -> None:
        if self._writers:
            self._writers[-1].close()


def _parquet_rows(task: TaskContext, batch: pa.RecordBatch, schema: RowSchema) -> pa.RecordBatch:
    """Drop the internal columns, but for a `_chat` that has what becomes the columns of a conversation.

    A chat's messages also go into `_fields`, the JSON of the source's other fields.
    """
    rows = batch.drop_columns(["_file", "_draw"])
    if "_chat" in rows.schema.names:
        if arrays.has_content(rows, "_chat") or arrays.has_content(rows, "_media"):
            fields = with_chat_in_fields(arrays.to_frame(rows.select(["_fields", "_chat", "_media"])))["_fields"]
            rows = arrays.with_columns(rows, _fields=arrays.to_array(fields))
        rows = rows.select([name for name in rows.schema.names if name == "_chat" or name not in INTERNAL_COLUMNS])
    if first_dialogue(batch) is None:
        return rows
    chats = exported_chats(task.compute.processes, arrays.to_frame(batch), schema.has_pairs)
    return arrays.with_columns(rows, _chat=arrays.to_array(chats))


def _encode_appendable(
    task: TaskContext, batch: pa.RecordBatch, schema: RowSchema, formats: Collection[str]
) -> dict[str, NumpyArray]:
    """Return what to append to each file, by its extension. Parquet is left out, since its writer has a state."""
    contents: dict[str, NumpyArray] = {}
    if "megatron" in formats:
        contents |= _encode_megatron(batch)
    if "jsonl" in formats:
        contents["jsonl"] = _encode_jsonl(task, batch, schema)
    if "tsv" in formats:
        contents["tsv"] = _encode_tsv(batch, schema)
    return contents


def _encode_jsonl(task: TaskContext, batch: pa.RecordBatch, schema: RowSchema) -> NumpyArray:
    rows = for_trainers(task.compute.processes, arrays.to_frame(batch))
    lines = as_json(rows, has_pairs=schema.has_pairs) + "\n"
    return arrays.value_bytes(arrays.to_array(lines))


def _encode_tsv(batch: pa.RecordBatch, schema: RowSchema) -> NumpyArray:
    """Return lines with a table's label, numbers, ids, buckets and lists. A missing number is an empty cell."""
    columns: list[NumpyArray | pl.Series] = [arrays.to_numpy(batch["label"])]
    for name in ("dense", "sparse", "buckets"):
        if name in batch.schema.names:
            columns.extend(arrays.to_numpy(batch[name]).T)
    for name in map(list_array_name, schema.categorical_lists):
        columns.append(pl.Series(batch[name]).cast(pl.List(pl.String)).list.join(",").replace("", None))
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)}, nan_to_null=True)
    return np.frombuffer(frame.write_csv(separator="\t", include_header=False).encode(), np.uint8)


def _encode_megatron(batch: pa.RecordBatch) -> dict[str, NumpyArray]:
    if "tokens" not in batch.schema.names:
        raise MissingTokensError
    offsets, tokens = arrays.offsets_and_values(batch["tokens"])
    if np.issubdtype(tokens.dtype, np.floating):
        raise MissingTokensError
    if tokens.dtype.name not in TYPE_CODES:  # Megatron has no unsigned types of 32 or 64 bits.
        tokens = tokens.astype(np.int64)
    return {tokens.dtype.name: tokens, "lengths": np.diff(offsets).astype("<i4")}
