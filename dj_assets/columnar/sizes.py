"""Measures how many bytes each row of a batch takes once it is decoded.

Arrow's own `nbytes` is no guide to that: it counts a value of a dictionary once however many rows have it, and it says
nothing of which rows are the large ones. A size here follows from the row's values alone, so it is the same in whatever
batch the row comes.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import OFFSET_BYTES, NumpyArray

NUMBERS_PER_VIEW = 4
"""A string view is four 32-bit numbers, of which the first is the string's length."""

Sizes = NumpyArray | int
"""The size of each value of an array, or one number if all have the same size."""


def row_sizes(batch: pa.RecordBatch) -> NumpyArray:
    return np.zeros(batch.num_rows, np.int64) + _sum_of_sizes(batch.columns)


def frame_row_sizes(frame: pl.DataFrame) -> NumpyArray:
    """Return about how large each row of a frame is. The items of a column's lists count as equally large."""
    sizes = np.zeros(frame.height, np.int64)
    for column in frame:
        if column.dtype == pl.String:
            sizes += column.str.len_bytes().fill_null(0).to_numpy() + OFFSET_BYTES
        elif column.dtype == pl.Binary:
            sizes += column.bin.size().fill_null(0).to_numpy() + OFFSET_BYTES
        elif column.dtype == pl.List:
            counts = column.list.len().fill_null(0).to_numpy().astype(np.int64)
            sizes += counts * (int(column.estimated_size()) // max(int(counts.sum()), 1)) + OFFSET_BYTES
        else:
            sizes += int(column.estimated_size()) // max(frame.height, 1)
    return sizes


def _sum_of_sizes(columns: Iterable[pa.Array]) -> Sizes:
    fixed = 0
    varying: Sizes = 0
    for size in map(_value_sizes, columns):
        if isinstance(size, int):
            fixed += size
        else:
            varying = varying + size
    return varying + fixed


def _value_sizes(array: pa.Array) -> Sizes:
    kind = array.type
    if len(array) == 0 or pa.types.is_null(kind) or pa.types.is_boolean(kind):
        return 1
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind):
        return int(kind.byte_width)
    if isinstance(array, pa.LargeStringArray | pa.LargeBinaryArray):
        return arrays.lengths(array) + OFFSET_BYTES
    if isinstance(array, pa.StringArray | pa.BinaryArray):
        bounds = np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array) + 1)[array.offset :]
        return np.diff(bounds).astype(np.int64) + OFFSET_BYTES
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        views = np.frombuffer(array.buffers()[1], np.uint32, (array.offset + len(array)) * NUMBERS_PER_VIEW)
        return views[array.offset * NUMBERS_PER_VIEW :: NUMBERS_PER_VIEW].astype(np.int64) + OFFSET_BYTES
    if isinstance(array, pa.ListArray | pa.LargeListArray):  # A map is a list too.
        return _list_sizes(array.values, arrays.to_numpy(array.offsets).astype(np.int64)) + OFFSET_BYTES
    if isinstance(array, pa.FixedSizeListArray):
        return _list_sizes(array.values, (array.offset + np.arange(len(array) + 1)) * kind.list_size)
    if isinstance(array, pa.StructArray):
        return _sum_of_sizes(map(array.field, range(kind.num_fields)))
    if isinstance(array, pa.DictionaryArray):
        return _dictionary_sizes(array)
    if isinstance(array, pa.ExtensionArray):
        return _value_sizes(array.storage)
    return int(array.nbytes // len(array))  # Only rare types are left, such as unions, and no stored table has them.


def _list_sizes(items: pa.Array, bounds: NumpyArray) -> NumpyArray:
    """Return the sizes of the lists that these offsets cut `items` into."""
    item_sizes = _value_sizes(items[bounds[0] : bounds[-1]])
    starts: NumpyArray
    if isinstance(item_sizes, int):
        starts = bounds * item_sizes
    else:
        starts = arrays.offsets_from_lengths(item_sizes)[bounds - bounds[0]]
    return np.diff(starts)


def _dictionary_sizes(array: pa.DictionaryArray) -> Sizes:
    entry_sizes = _value_sizes(array.dictionary)
    if isinstance(entry_sizes, int):
        return entry_sizes
    # The index of a null may be any number.
    sizes: NumpyArray = entry_sizes.take(arrays.to_numpy(array.indices).astype(np.int64), mode="clip")
    return sizes
