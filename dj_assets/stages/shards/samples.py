"""Decides what is in each sample of a shard.

A *sample* is the files in a tar that share a key. Each file is a *part*, and is named by its extension. A document has
the parts `txt` and `json`, and each column of arrays makes a `.npy` part. A *block* is a sample that holds several
rows.
"""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.rows.keys import escape_key
from dj_assets.rows.schema import RowSchema
from dj_assets.rows.serialize import as_json, with_chat_in_fields
from dj_assets.stages.shards.tar import FEW_SAMPLES, Part

VECTOR = -1
"""As a value of `matrix_rows`, this says that a sample's array is no matrix, and has just one dimension."""
JSON_COLUMN = "_sample_json"
"""Rows that have this column have their JSON in it, ready to be written."""


class Samples(NamedTuple):
    keys: pa.Array
    parts: dict[str, Part]
    """The content of each part, by its extension."""


def array_names(batch: pa.RecordBatch) -> list[str]:
    """Return the names of the columns that hold arrays."""
    return [field.name for field in batch.schema if pa.types.is_nested(field.type)]


def row_samples(batch: pa.RecordBatch, schema: RowSchema) -> Samples:
    """Return a sample for each row. A row that has arrays, such as its tokens, gets those in place of its text."""
    parts: dict[str, Part] = {}
    for name in array_names(batch):
        offsets, values = arrays.offsets_and_values(batch[name])
        parts[_npy_extension(name)] = _npy_vectors(values, offsets)
    if not parts:
        parts["txt"] = [batch["text"]]
    if has_json(batch):
        parts["json"] = [json_objects(batch, schema)]
    return Samples(batch["_key"], parts)


def block_samples(batch: pa.RecordBatch, schema: RowSchema, rows_per_block: int, lists_keys: bool) -> Samples:
    """Return a block for every `rows_per_block` rows, under the key of its first row.

    With `lists_keys`, the part `keys.json` has the keys of all its rows.
    """
    block_offsets = np.append(np.arange(0, batch.num_rows, rows_per_block), batch.num_rows)
    parts: dict[str, Part] = {}
    if schema.is_table:  # A table's rows have a label even if the source names none. It is then NaN.
        parts["labels.npy"] = _npy_vectors(arrays.to_numpy(batch["label"]), block_offsets)
    for name in array_names(batch):
        parts |= _block_array_parts(name, batch[name], block_offsets, schema.is_table)
    if has_json(batch):
        parts["json"] = [_json_lists(pl.Series(json_objects(batch, schema)), block_offsets)]
    if lists_keys:
        # A key has no backslashes or control characters, so quotes are all that JSON needs escaped.
        escaped_keys = pl.Series(batch["_key"]).str.replace_all('"', '\\"', literal=True)
        parts["keys.json"] = [_json_lists('"' + escaped_keys + '"', block_offsets)]
    return Samples(batch["_key"].take(arrays.from_numpy(block_offsets[:-1])), parts)


def _block_array_parts(name: str, column: pa.Array, block_offsets: NumpyArray, is_table: bool) -> dict[str, Part]:
    """Return the parts for one column. A block's arrays make a matrix if they have one length, or else go end to end.

    Unless the column's type fixes that length, a second part has the number of values in each array.
    """
    if pa.types.is_fixed_size_list(column.type):
        offsets = block_offsets * column.type.list_size
        return {_npy_extension(name): _npy_files(arrays.to_numpy(column).ravel(), offsets, np.diff(block_offsets))}
    offsets, values = arrays.offsets_and_values(column)
    lengths = np.diff(offsets)
    longest = np.maximum.reduceat(lengths, block_offsets[:-1])
    shortest = np.minimum.reduceat(lengths, block_offsets[:-1])
    matrix_rows = np.where(longest == shortest, np.diff(block_offsets), VECTOR)
    if is_table:
        matrix_rows[:] = VECTOR  # Lists of categories have one shape in all blocks, which `EmbeddingBag` takes.
    return {
        _npy_extension(name): _npy_files(values, offsets[block_offsets], matrix_rows),
        _npy_extension(f"{name}_lengths"): _npy_vectors(lengths.astype(np.int32), block_offsets),
    }


def has_json(batch: pa.RecordBatch) -> bool:
    return "_fields" in batch.schema.names or JSON_COLUMN in batch.schema.names


def json_objects(batch: pa.RecordBatch, schema: RowSchema) -> pa.Array:
    """Return the JSON of each row: the source's other fields, and what there is of a chat or a generated pair."""
    if JSON_COLUMN in batch.schema.names:
        return batch[JSON_COLUMN]
    if schema.has_pairs:
        in_other_parts = [*array_names(batch), "text", "_key"]
        return as_json(arrays.to_frame(batch.drop_columns(in_other_parts)), has_pairs=True).to_arrow()
    if arrays.has_content(batch, "_chat"):
        rows = with_chat_in_fields(arrays.to_frame(batch.select(["_fields", "_chat"])))
        return arrays.to_array(rows["_fields"])
    return batch["_fields"]


def _json_lists(json_values: pl.Series, block_offsets: NumpyArray) -> pa.Array:
    """Return a JSON list for each block, given the JSON of each row."""
    by_block = pa.LargeListArray.from_arrays(arrays.from_numpy(block_offsets), arrays.to_array(json_values))
    return arrays.to_array("[" + pl.Series(by_block).list.join(",") + "]")


@lru_cache
def _npy_extension(column: str) -> str:
    escaped_name = escape_key(pl.Series([column]))[0]
    return f"{escaped_name}.npy"


def _npy_vectors(values: NumpyArray, offsets: NumpyArray) -> Part:
    return _npy_files(values, offsets, np.full(len(offsets) - 1, VECTOR))


def _npy_files(values: NumpyArray, offsets: NumpyArray, matrix_rows: NumpyArray) -> Part:
    """Cut `values` at `offsets` into a `.npy` file for each sample.

    `matrix_rows` has the number of rows of each sample's matrix, or `VECTOR`.
    """
    headers = _npy_headers(values.dtype.str, offsets[1:] - offsets[:-1], matrix_rows)
    return [headers, arrays.binary_from_buffer(offsets * values.itemsize, values)]


def _npy_headers(dtype: str, value_counts: NumpyArray, matrix_rows: NumpyArray) -> pa.Array:
    if len(value_counts) <= FEW_SAMPLES:
        shapes = zip(value_counts.tolist(), matrix_rows.tolist(), strict=True)
        return arrays.from_bytes([_npy_header(dtype, value_count, rows) for value_count, rows in shapes])
    # A header is made only once for each distinct shape. To find those quickly, a shape is packed into one number.
    packed_shapes = (value_counts << 32) | (matrix_rows + 1)
    distinct_shapes, shape_indexes = np.unique(packed_shapes, return_inverse=True)
    distinct_headers = [
        _npy_header(dtype, value_count=shape >> 32, matrix_rows=(shape & 0xFFFFFFFF) - 1)
        for shape in distinct_shapes.tolist()
    ]
    return arrays.from_bytes(distinct_headers).take(arrays.from_numpy(shape_indexes))


@lru_cache(1 << 14)
def _npy_header(dtype: str, value_count: int, matrix_rows: int) -> bytes:
    shape = (value_count,) if matrix_rows == VECTOR else (matrix_rows, value_count // matrix_rows)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
