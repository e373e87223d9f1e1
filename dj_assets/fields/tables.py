"""Reads a table's columns by the names that its source gives them.

Stored rows do not have those names. All numeric columns are in `dense` and all categorical ones in `sparse`, so it
takes the `RowSchema` to find one.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.rows.schema import RowSchema, list_array_name

CRITEO_VALUE = np.dtype(">u4")
"""With its highest byte first, a Criteo category's bytes are the eight hexadecimal digits of its file."""


def is_table_batch(batch: pa.RecordBatch) -> bool:
    return "label" in batch.schema.names and bool(pa.types.is_floating(batch.schema.field("label").type))


def read_column(batch: pa.RecordBatch, name: str, schema: RowSchema) -> pl.Series:
    """Return one of `schema.column_names` as text, with null for a missing value. A list is its JSON."""
    if name == schema.label:
        values = _numbers_as_text(arrays.to_numpy(batch["label"]))
    elif name in schema.numeric:
        values = _numbers_as_text(arrays.to_numpy(batch["dense"])[:, schema.numeric.index(name)])
    elif name in schema.categorical:
        values = _read_categories(batch["sparse"], schema.categorical.index(name), schema.is_criteo)
    else:
        # Polars encodes only structs as JSON.
        objects = pl.Series("v", batch[list_array_name(name)]).to_frame().to_struct().struct.json_encode()
        values = objects.str.strip_prefix('{"v":').str.strip_suffix("}")
    return values.alias(name)


def describe_row(row: pa.RecordBatch, schema: RowSchema) -> str:
    """Return the first row's columns as one line of text, such as `bought: 1, city: Oslo`, less any missing ones."""
    values = {name: read_column(row, name, schema)[0] for name in schema.column_names}
    return ", ".join(f"{name}: {value}" for name, value in values.items() if value is not None)


def _numbers_as_text(numbers: arrays.NumpyArray) -> pl.Series:
    """Return the shortest text that reads back as each number, with no fraction if it is whole."""
    without_negative_zero = numbers + numbers.dtype.type(0)
    return pl.Series(without_negative_zero, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")


def _read_categories(sparse: pa.Array, index: int, is_criteo: bool) -> pl.Series:
    positions = np.arange(len(sparse)) * sparse.type.list_size + index
    values = sparse.flatten().take(arrays.from_numpy(positions))
    if not is_criteo:
        return pl.Series(values).cast(pl.String).replace("", None)
    numbers = arrays.to_numpy(values)
    digits = pl.Series(arrays.row_bytes(numbers.astype(CRITEO_VALUE)[:, None].view(np.uint8))).bin.encode("hex")
    return digits.set(pl.Series(numbers == 0), None)  # The reader has made each missing value 0.
