"""Writes a piece's rows as Parquet, JSON Lines, TSV or Megatron's tokens, with a file for each split and format.

A piece is a part that the source is cut into. A file is named `<split>.<extension>`. Megatron's format has two files
for each split: the tokens, whose extension is their NumPy type, and the `lengths` of the documents, in tokens. These
are joined with those of the other pieces when the dataset is published.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.columnar.rebatch import LabelledBatch, in_row_groups
from dj_assets.engine.task import TaskContext
from dj_assets.publish.megatron import TYPE_CODES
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
) -> None:
    """Write the rows in these formats, and put the files in `task.result.files`."""
    files: dict[str, BlobWriter] = defaultdict(task.blob)

    def encode(split_batch: LabelledBatch) -> tuple[str, pa.RecordBatch, dict[str, NumpyArray]]:
        split, batch = split_batch
        return split, batch, _encode_appendable(batch, schema, formats)

    def write_appendable() -> Iterator[LabelledBatch]:
        """Write all formats but Parquet, and pass on the rows for that."""
        published = (without_kept_columns(without_unneeded_media(batch), schema) for batch in batches)
        split_batches = chain.from_iterable(map(splitter.split, published))
        for split, batch, contents in task.map(encode, split_batches):
            for extension, content in contents.items():
                files[f"{split}.{extension}"].write(content)
            if "parquet" in formats:
                yield split, _parquet_rows(batch)

    group_rows = TABLE_ROWS_PER_GROUP if schema.is_table else DOCUMENT_ROWS_PER_GROUP
    group_bytes = TABLE_BYTES_PER_GROUP if schema.is_table else DOCUMENT_BYTES_PER_GROUP
    if "parquet" in formats:
        task.reserve(PARQUET_WRITER_BYTES)
    parquet_writers: dict[str, pq.ParquetWriter] = {}
    for split, group in in_row_groups(write_appendable(), group_rows, group_bytes):
        if split not in parquet_writers:
            writer = pq.ParquetWriter(files[f"{split}.parquet"], group.schema, compression="zstd")
            parquet_writers[split] = task.enter_context(writer)
        parquet_writers[split].write_batch(group)
        del group  # Otherwise it stays in memory while the next group fills.
    for writer in parquet_writers.values():
        writer.close()
    task.result.files = {name: files[name].finish() for name in sorted(files)}


def _parquet_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the internal columns. A chat's messages move into `_fields`, the JSON of the source's other fields."""
    rows = batch.drop_columns(["_file", "_draw"])
    if "_chat" not in rows.schema.names:
        return rows
    fields = with_chat_in_fields(arrays.to_frame(rows.select(["_fields", "_chat", "_media"])))["_fields"]
    internal_columns = list(INTERNAL_COLUMNS.intersection(rows.schema.names))
    return arrays.with_columns(rows.drop_columns(internal_columns), _fields=arrays.to_array(fields))


def _encode_appendable(batch: pa.RecordBatch, schema: RowSchema, formats: Collection[str]) -> dict[str, NumpyArray]:
    """Return what to append to each file, by its extension. Parquet is left out, since its writer has a state."""
    contents: dict[str, NumpyArray] = {}
    if "megatron" in formats:
        contents |= _encode_megatron(batch)
    if "jsonl" in formats:
        contents["jsonl"] = _encode_jsonl(batch, schema)
    if "tsv" in formats:
        contents["tsv"] = _encode_tsv(batch, schema)
    return contents


def _encode_jsonl(batch: pa.RecordBatch, schema: RowSchema) -> NumpyArray:
    lines = as_json(arrays.to_frame(batch), has_pairs=schema.has_pairs) + "\n"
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
