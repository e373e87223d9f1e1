"""Conversions between Arrow, NumPy and Polars, which copy nothing where the layouts agree.

Arrow stores strings, binary values and lists as their items end to end, with *offsets*: where each item starts, and
then where the last one ends. The functions here take Arrow's "large" types, whose offsets have 64 bits.

The conversions go through buffers because `pa.array` and `to_numpy` import pandas, which takes longer than a small run.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

NumpyArray = NDArray[Any]
BINARY = pa.large_binary()
OFFSET_BYTES = 8

_dtype_by_type_id: dict[int, np.dtype[Any]] = {}

# Polars binds NumPy when it first needs it, and that raises TypeError if two threads do so at once. This makes it
# happen here, before any worker starts.
pl.Series(np.zeros(1))


def from_numpy(values: NumpyArray) -> pa.Array:
    """Return a vector as a flat array, or a matrix as an array of fixed-size lists."""
    flat = np.ascontiguousarray(values).reshape(-1)
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    if values.ndim == 1:
        return array
    return pa.Array.from_buffers(pa.list_(array.type, values.shape[1]), len(values), [None], children=[array])


def batch_from_numpy(**columns: NumpyArray) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([from_numpy(values) for values in columns.values()], list(columns))


def to_numpy(array: pa.Array) -> NumpyArray:
    """Return numbers as a vector, or fixed-size lists of them as a matrix. The array must not have nulls."""
    data_type = array.type
    if isinstance(data_type, pa.FixedSizeListType):
        return to_numpy(fixed_size_items(array)).reshape(len(array), data_type.list_size)
    dtype = _dtype_by_type_id.get(data_type.id)
    if dtype is None:
        dtype = _dtype_by_type_id[data_type.id] = _numpy_dtype(data_type)
    # Buffer 0 marks the nulls, and buffer 1 has the values. An empty array may have None in its place.
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def fixed_size_items(array: pa.Array) -> pa.Array:
    """Return the items of fixed-size lists, none of which is null. Unlike `flatten`, this keeps the GIL."""
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def _numpy_dtype(number_type: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_floating(number_type):
        kind = "f"
    elif pa.types.is_signed_integer(number_type):
        kind = "i"
    else:
        kind = "u"
    return np.dtype(f"<{kind}{number_type.byte_width}")


def offsets(array: pa.Array) -> NumpyArray:
    """Return the offsets of a string, binary or list array. Those of a slice do not start at zero."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * OFFSET_BYTES)


def lengths(array: pa.Array) -> NumpyArray:
    """Return the number of bytes in each string or binary value, or of values in each list."""
    bounds = offsets(array)
    return bounds[1:] - bounds[:-1]


def offsets_from_lengths(sizes: NumpyArray) -> NumpyArray:
    """Return the offsets of items that have these lengths: a zero, and then the cumulative sums."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def value_bytes(array: pa.Array) -> NumpyArray:
    """Return the bytes of a string or binary array, end to end."""
    bounds = offsets(array)
    # Buffer 2 has the bytes. An array without any may have None in its place.
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def value_views(array: pa.Array) -> list[memoryview]:
    """Return the bytes of each string or binary value, without copying them."""
    data = value_bytes(array).data
    bounds = offsets(array)
    return [data[start:end] for start, end in pairwise((bounds - bounds[0]).tolist())]


def utf8_bytes(texts: pl.Series) -> tuple[NumpyArray, NumpyArray]:
    """Return the bytes of the texts, end to end, and their offsets from zero."""
    array = to_array(texts)
    bounds = offsets(array)
    return value_bytes(array), bounds - bounds[0]


def binary_from_buffer(bounds: NumpyArray, data: Any, kind: pa.DataType = BINARY) -> pa.Array:
    """Return the buffer `data`, cut at these offsets, as an array of the type `kind`."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(bounds, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(bounds) - 1, buffers)


def strings_from_buffer(bounds: NumpyArray, data: Any) -> pa.Array:
    """Return the buffer `data`, cut at these offsets, as strings. It has to be UTF-8, which is not checked."""
    return binary_from_buffer(bounds, data, pa.large_string())


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    """Return Python's byte strings as a binary array."""
    sizes = np.fromiter(map(len, values), np.int64)
    return binary_from_buffer(offsets_from_lengths(sizes), b"".join(values))


def empty_values(count: int, kind: pa.DataType) -> pa.Array:
    """Return `count` empty strings or binary values."""
    return binary_from_buffer(np.zeros(count + 1, np.int64), b"", kind)


def has_content(batch: pa.RecordBatch, name: str) -> bool:
    """Return whether the batch has a string or binary column of this name, in which some value is not empty."""
    index = batch.schema.get_field_index(name)
    if index < 0:
        return False
    bounds = offsets(batch.column(index))
    return bool(bounds[-1] > bounds[0])


def row_bytes(matrix: NumpyArray) -> pa.Array:
    """Return the bytes of each row of a matrix as one binary value."""
    matrix = np.ascontiguousarray(matrix)
    bytes_per_row = matrix.shape[1] * matrix.itemsize
    return binary_from_buffer(np.arange(len(matrix) + 1) * bytes_per_row, matrix.reshape(-1))


def offsets_and_values(array: pa.Array) -> tuple[NumpyArray, NumpyArray]:
    """Return the offsets from zero, and the values, of an array of large or fixed-size lists of numbers."""
    values = to_numpy(array.flatten())
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(len(array) + 1) * array.type.list_size, values
    bounds = offsets(array)
    return bounds - bounds[0], values


def lists_from_values(bounds: NumpyArray, values: NumpyArray) -> pa.Array:
    """Return `values`, cut at these offsets, as an array of lists."""
    return pa.LargeListArray.from_arrays(from_numpy(bounds.astype(np.int64)), from_numpy(values))


def to_frame(batch: pa.RecordBatch) -> pl.DataFrame:
    return pl.DataFrame(batch)


def to_array(series: pl.Series) -> pa.Array:
    return series.rechunk().to_arrow()


def to_batch(frame: pl.DataFrame) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([to_array(column) for column in frame], frame.columns)


def evaluate(expression: pl.Expr, values: pl.Series) -> pl.Series:
    """Return an expression's result for each value of a column, which it reads by name.

    Polars copies the only value of a column four times, and a value that is alone in its batch is often a huge one. So
    such a value gets a second one beside it.
    """
    padded = pl.concat([values, values.clear(1)], rechunk=True) if len(values) == 1 else values
    return padded.to_frame().select(expression).to_series().head(len(values))


def with_columns(batch: pa.RecordBatch, **columns: pa.Array) -> pa.RecordBatch:
    """Return the batch with these columns added at its end, or in the place of those that have their names."""
    merged = dict(zip(batch.schema.names, batch.columns, strict=True)) | columns
    return pa.RecordBatch.from_arrays(list(merged.values()), list(merged))


def copy_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return a copy that has memory of its own.

    Use it for a few columns that are held for a long time. Without the copy, they would keep in memory the whole batch
    that they were read with.
    """
    return pa.concat_batches([batch])


def copy_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Like `copy_batch`. In Polars, a few strings that are picked from a frame keep all its strings in memory."""
    return pl.DataFrame([pl.Series(column.name, to_array(column)) for column in frame])


def filter_rows(batch: pa.RecordBatch, mask: NumpyArray) -> pa.RecordBatch:
    """Return the rows where a NumPy mask is true."""
    if mask.all():
        return batch
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return batch.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))


def with_empty_values(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """Return the batch with every value of a string or binary column made empty."""
    return with_columns(batch, **{name: empty_values(batch.num_rows, batch[name].type)})
