"""What is in a sample: text and JSON for a document, and `.npy` parts for arrays and for blocks of rows."""

import io
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array
from dj_assets.rows.keys import escape_key
from dj_assets.rows.serialize import as_json, has_pairs, with_chat_in_fields
from dj_assets.stages.shards.tar import Part


def array_names(batch: pa.RecordBatch) -> list[str]:
    return [field.name for field in batch.schema if pa.types.is_nested(field.type)]


def one_per_sample(batch: pa.RecordBatch) -> tuple[pa.Array, dict[str, Part]]:
    names, parts = array_names(batch), dict[str, Part]()
    for name in names:
        bounds, values = arrays.as_lists(batch[name])
        parts[_extension(name)] = _npy(values, bounds, np.full(batch.num_rows, -1))
    if not names:
        parts["txt"] = [batch["text"]]
    if "_fields" in batch.schema.names:
        parts["json"] = [_fields(batch)]
    return batch["_key"], parts


def in_blocks(batch: pa.RecordBatch, rows: int, with_keys: bool) -> tuple[pa.Array, dict[str, Part]]:
    """A block has its first row's key. Rows of one length make a matrix, and others go end to end."""
    edges = np.append(np.arange(0, batch.num_rows, rows), batch.num_rows)
    flat, parts = np.full(len(edges) - 1, -1), dict[str, Part]()
    if "label" in batch.schema.names and not pa.types.is_nested(batch["label"].type):
        parts["labels.npy"] = _npy(arrays.to_numpy(batch["label"]), edges, flat)
    for name in array_names(batch):
        bounds, values = arrays.as_lists(batch[name])
        lengths = np.diff(bounds)
        widest, narrowest = np.maximum.reduceat(lengths, edges[:-1]), np.minimum.reduceat(lengths, edges[:-1])
        parts[_extension(name)] = _npy(values, bounds[edges], np.where(widest == narrowest, np.diff(edges), -1))
        if not pa.types.is_fixed_size_list(batch[name].type):
            parts[_extension(f"{name}_lengths")] = _npy(lengths.astype(np.int32), edges, flat)
    if "_fields" in batch.schema.names:
        parts["json"] = [_json_lists(pl.Series(_fields(batch)), edges)]
    if with_keys:
        quoted = pl.Series(batch["_key"]).str.replace_all('"', '\\"', literal=True)  # Keys have nothing else to escape.
        parts["keys.json"] = [_json_lists('"' + quoted + '"', edges)]
    return batch["_key"].take(arrays.from_numpy(edges[:-1])), parts


def _fields(batch: pa.RecordBatch) -> pa.Array:
    rest = batch.drop_columns([name for name in (*array_names(batch), "text", "_key") if name in batch.schema.names])
    if arrays.has_content(rest, "_chat"):
        return arrays.to_array(with_chat_in_fields(arrays.to_frame(rest.select(["_fields", "_chat"])))["_fields"])
    if not has_pairs(rest.schema.names):
        return rest["_fields"]
    return as_json(arrays.to_frame(rest)).to_arrow()


def _json_lists(values: pl.Series, edges: Array) -> pa.Array:
    grouped = pa.LargeListArray.from_arrays(arrays.from_numpy(edges), values.rechunk().to_arrow())
    return ("[" + pl.Series(grouped).list.join(",") + "]").rechunk().to_arrow()


@lru_cache
def _extension(column: str) -> str:
    return f"{escape_key(pl.Series([column]))[0]}.npy"


def _npy(values: Array, bounds: Array, rows: Array) -> Part:
    """`values`, cut at `bounds`. Each part is a matrix with so many rows, or a vector where that is -1."""
    shapes, which = np.unique(np.diff(bounds) << 32 | (rows + 1), return_inverse=True)
    headers = [_npy_header(values.dtype.str, shape >> 32, (shape & 0xFFFFFFFF) - 1) for shape in shapes.tolist()]
    distinct = arrays.binary(arrays.starts_of(np.array(list(map(len, headers)))), b"".join(headers))
    return [distinct.take(arrays.from_numpy(which)), arrays.binary(bounds * values.itemsize, values)]


@lru_cache(1 << 14)
def _npy_header(dtype: str, count: int, rows: int) -> bytes:
    header, shape = io.BytesIO(), (count,) if rows < 0 else (rows, count // rows)
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
