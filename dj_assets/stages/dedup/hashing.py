"""The 128-bit hashes that all methods of dedup use."""

from collections.abc import Sequence

import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.fields.reading import group_values, read_field
from dj_assets.rows.schema import RowSchema

GROUP_SEED = 1
"""A group's hash is combined with a text's by XOR. With the same seed, the two could cancel."""


def hash_128(texts: pl.Series, seed: int = 0) -> NumpyArray:
    """Return a matrix with the high and the low half of each text's 128-bit hash."""
    hashes = arrays.evaluate(polars_hash.col(texts.name).nchash.xxh3_128(seed=seed), texts).to_frame()
    half_range = pl.lit(2**64, pl.UInt128)
    halves = hashes.select(high=pl.first() // half_range, low=pl.first() % half_range)
    return halves.cast(pl.UInt64).to_numpy(order="c").view("<i8")


def hash_groups(batch: pa.RecordBatch, per: Sequence[str], schema: RowSchema | None = None) -> NumpyArray:
    """Return `hash_128` of each row's values of the fields `per`. A missing value is a value like any other."""
    columns = [group_values(read_field(batch, name, schema)) for name in per]
    values = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    return hash_128(values.to_struct("group").struct.json_encode(), GROUP_SEED)
