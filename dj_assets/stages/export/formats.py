"""A piece's rows as Parquet, JSON Lines, TSV or Megatron's tokens: one file for each split and format."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_multiples
from dj_assets.engine.task import TaskContext
from dj_assets.publish.megatron import TYPE_CODES
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.serialize import as_json, with_chat_in_fields
from dj_assets.rows.splits import Splitter
from dj_assets.store.blobs import BlobWriter

TABLE_GROUP, DOCUMENT_GROUP = 1 << 16, 1 << 11
"""Rows in a Parquet row group. They are fixed, so that the bytes do not follow the size of a batch."""


class NoTokens(Exception):
    """Megatron's format was asked for, and the rows have no array of integers called `tokens`."""


def write_formats(
    task: TaskContext,
    formats: Collection[str],
    schema: RowSchema,
    batches: Iterable[pa.RecordBatch],
    splitter: Splitter,
) -> None:
    group = TABLE_GROUP if schema.is_table else DOCUMENT_GROUP
    files: dict[str, BlobWriter] = {}
    parquet: dict[str, pq.ParquetWriter] = {}

    def file(name: str) -> BlobWriter:
        return files[name] if name in files else files.setdefault(name, task.blob())

    def encode(item: tuple[str, pa.RecordBatch]) -> tuple[str, pa.RecordBatch, dict[str, arrays.Array]]:
        split, batch = item
        encoded = _megatron(batch) if "megatron" in formats else {}
        return split, batch, encoded | {name: TEXT_FORMATS[name](batch) for name in formats if name in TEXT_FORMATS}

    stream = in_multiples((part for batch in batches for part in splitter.split(batch)), group)
    for split, batch, encoded in task.compute.map(encode, stream):
        for extension, data in encoded.items():
            file(f"{split}.{extension}").write(data)
        if "parquet" in formats:
            rows = batch.drop_columns(["_file", "_draw"])
            if "_chat" in rows.schema.names:
                fields = with_chat_in_fields(arrays.to_frame(rows.select(["_fields", "_chat"])))["_fields"]
                rows = arrays.with_columns(rows.drop_columns(["_chat", "_media"]), _fields=arrays.to_array(fields))
            if split not in parquet:
                writer = pq.ParquetWriter(file(f"{split}.parquet"), rows.schema, compression="zstd")
                parquet[split] = task.enter_context(writer)
            parquet[split].write_batch(rows, row_group_size=group)
    for writer in parquet.values():
        writer.close()
    task.result.files = {name: files[name].finish() for name in sorted(files)}


def _jsonl(batch: pa.RecordBatch) -> arrays.Array:
    lines = as_json(arrays.to_frame(batch)) + "\n"
    return arrays.content(lines.rechunk().to_arrow())


def _tsv(batch: pa.RecordBatch) -> arrays.Array:
    """The label, the numbers and the ids, with no header. A missing number is an empty cell."""
    matrices = [arrays.to_numpy(batch[name]) for name in ("label", "dense", "sparse") if name in batch.schema.names]
    columns = [column for matrix in matrices for column in matrix.reshape(batch.num_rows, -1).T]
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)}, nan_to_null=True)
    return np.frombuffer(frame.write_csv(separator="\t", include_header=False).encode(), np.uint8)


TEXT_FORMATS = {"jsonl": _jsonl, "tsv": _tsv}


def _megatron(batch: pa.RecordBatch) -> dict[str, arrays.Array]:
    bounds, values = arrays.as_lists(batch["tokens"]) if "tokens" in batch.schema.names else (None, np.empty(0))
    if bounds is None or values.dtype.kind == "f":
        raise NoTokens
    values = values if values.dtype.name in TYPE_CODES else values.astype(np.int64)
    return {values.dtype.name: values, "lengths": np.diff(bounds).astype("<i4")}
