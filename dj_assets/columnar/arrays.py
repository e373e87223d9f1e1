"""Between Arrow, NumPy and Polars, without copies where the layouts agree.

These go through buffers because `pa.array` and `to_numpy` import pandas, which takes longer than a small run's work.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
BINARY = pa.large_binary()


def from_numpy(values: Array) -> pa.Array:
    """A vector as a flat array, or a matrix as an array of fixed-size lists."""
    flat = np.ascontiguousarray(values).reshape(-1)
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    if values.ndim == 1:
        return array
    return pa.Array.from_buffers(pa.list_(array.type, values.shape[1]), len(values), [None], children=[array])


def to_numpy(array: pa.Array) -> Array:
    """The reverse of `from_numpy`, for numbers without nulls."""
    if pa.types.is_fixed_size_list(array.type):
        return to_numpy(array.flatten()).reshape(len(array), array.type.list_size)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"<{kind}{array.type.byte_width}")
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def offsets(array: pa.Array) -> Array:
    """Where each item of a large string, binary or list array starts, and then where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)


def lengths(array: pa.Array) -> Array:
    bounds = offsets(array)
    return bounds[1:] - bounds[:-1]


def starts_of(sizes: Array) -> Array:
    """The offsets of items with these lengths."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def content(array: pa.Array) -> Array:
    """The bytes of a large string or binary array, end to end."""
    bounds = offsets(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def utf8(texts: pl.Series) -> tuple[Array, Array]:
    """The bytes of the texts, end to end, and their offsets from zero."""
    array = to_array(texts)
    bounds = offsets(array)
    return content(array), bounds - bounds[0]


def binary(bounds: Array, data: Any, kind: pa.DataType = BINARY) -> pa.Array:
    """`data`, cut at these byte offsets."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(bounds, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(bounds) - 1, buffers)


def strings(bounds: Array, data: Any) -> pa.Array:
    """Like `binary`, for bytes that are known to be UTF-8."""
    return binary(bounds, data, pa.large_string())


def binaries(values: Sequence[bytes]) -> pa.Array:
    return binary(starts_of(np.fromiter(map(len, values), np.int64)), b"".join(values))


def empties(count: int, kind: pa.DataType) -> pa.Array:
    """So many strings or binary values of no length."""
    return binary(np.zeros(count + 1, np.int64), b"", kind)


def has_content(batch: pa.RecordBatch, name: str) -> bool:
    """Whether there is such a column of strings or bytes, with a value that is not empty."""
    return name in batch.schema.names and len(content(batch[name])) > 0


def row_bytes(matrix: Array) -> pa.Array:
    """Each row of a matrix as one binary value."""
    matrix = np.ascontiguousarray(matrix)
    return binary(np.arange(len(matrix) + 1) * (matrix.shape[1] * matrix.itemsize), matrix.reshape(-1))


def as_lists(array: pa.Array) -> tuple[Array, Array]:
    """Offsets from zero, and values, of an array of large or fixed-size lists of numbers."""
    values = to_numpy(array.flatten())
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(len(array) + 1) * array.type.list_size, values
    bounds = offsets(array)
    return bounds - bounds[0], values


def lists(bounds: Array, values: Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(from_numpy(bounds.astype(np.int64)), from_numpy(values))


def to_frame(batch: pa.RecordBatch) -> pl.DataFrame:
    return pl.DataFrame(batch)


def to_array(series: pl.Series) -> pa.Array:
    return series.rechunk().to_arrow()


def to_batch(frame: pl.DataFrame) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(to_array, frame)), frame.columns)


def with_columns(batch: pa.RecordBatch, **columns: pa.Array) -> pa.RecordBatch:
    merged = dict(zip(batch.schema.names, batch.columns, strict=True)) | columns
    return pa.RecordBatch.from_arrays(list(merged.values()), list(merged))


def copied(batch: pa.RecordBatch) -> pa.RecordBatch:
    """For a few columns that are to be kept for long: as read, they hold on to the whole of their batch."""
    return pa.concat_batches([batch])


def take(batch: pa.RecordBatch, mask: Array) -> pa.RecordBatch:
    """The rows where a NumPy mask is true."""
    if mask.all():
        return batch
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return batch.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))
