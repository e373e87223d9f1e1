"""The two kinds of category, behind one interface. A *key* stands for a value in a column, and sorts by column."""

from abc import ABC, abstractmethod

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import Array


class Coding(ABC):
    has_missing: bool
    """Whether a missing value has an id of its own."""

    @abstractmethod
    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        """Each `key` in a batch, with its `count`."""

    @abstractmethod
    def first_keys(self, width: int) -> pl.Series:
        """For each column, a key at or below all of its keys, and above those of the column before."""

    @abstractmethod
    def order(self, keys: pl.Series) -> pl.Series:
        """The values of one column, in a form that sorts as their text does."""

    @abstractmethod
    def lines(self, order: pl.Series) -> pl.Series:
        """From that form, the values as a vocabulary file has them."""

    @abstractmethod
    def codes(self, batch: pa.RecordBatch) -> Array:
        """32 or 64 bits for each value of a batch, to look it up by."""

    @abstractmethod
    def codes_of_lines(self, lines: pl.Series) -> pl.Series:
        """The same for a file's lines, with null for one that is no value."""


class Remainders(Coding):
    """Criteo's: a 32-bit number, modulo N. A key has the column above those bits."""

    POWERS = 10 ** np.arange(11, dtype=np.uint64)

    has_missing = False

    def __init__(self, modulus: int) -> None:
        self._modulus = modulus

    def codes(self, batch: pa.RecordBatch) -> Array:
        values = arrays.to_numpy(batch["sparse"])
        if self._modulus == 2**32:
            return values
        multiples = values // self._modulus  # NumPy vectorises division by a constant, but not the remainder.
        multiples *= self._modulus
        remainders: Array = np.subtract(values, multiples, out=multiples)
        return remainders

    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        by_column = self.codes(batch).T.copy()
        by_column.sort()
        is_new = np.ones(by_column.shape, bool)
        np.not_equal(by_column[:, 1:], by_column[:, :-1], out=is_new[:, 1:])
        starts = np.flatnonzero(is_new)
        keys = (starts // batch.num_rows).view(np.uint64) << 32 | by_column.ravel()[starts]
        return pl.DataFrame({"key": keys, "count": np.diff(starts, append=by_column.size).view(np.uint64)})

    def first_keys(self, width: int) -> pl.Series:
        return pl.Series(np.arange(width, dtype=np.uint64) << 32)

    def order(self, keys: pl.Series) -> pl.Series:
        # Padded to ten digits, numbers sort as their decimal strings do, except that 12 ties with 120.
        values = keys.to_numpy() & 0xFFFFFFFF
        digits = np.ones(len(values), np.uint8)
        for power in self.POWERS[1 : len(str(self._modulus))]:
            digits += values >= power
        return pl.Series(values * self.POWERS[10 - digits] << 4 | digits)

    def lines(self, order: pl.Series) -> pl.Series:
        packed = order.to_numpy()
        return pl.Series((packed >> 4) // self.POWERS[10 - (packed & 15)]).cast(pl.String)

    def codes_of_lines(self, lines: pl.Series) -> pl.Series:
        return lines.cast(pl.UInt32, strict=False)


class Strings(Coding):
    """Any table's. A key is the column as four digits, and then the value."""

    ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"))

    has_missing = True

    def codes(self, batch: pa.RecordBatch) -> Array:
        return self._hash(pl.Series(batch["sparse"].flatten())).to_numpy().reshape(batch.num_rows, -1)

    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        width, values = batch["sparse"].type.list_size, pl.Series(batch["sparse"].flatten())
        keys = self.first_keys(width).gather(np.tile(np.arange(width), batch.num_rows)) + values
        return keys.filter(values != "").to_frame("key").group_by("key").agg(count=pl.len().cast(pl.UInt64))

    def first_keys(self, width: int) -> pl.Series:
        return pl.Series([f"{column:04}" for column in range(width)])

    def order(self, keys: pl.Series) -> pl.Series:
        return keys.str.slice(4)

    def lines(self, order: pl.Series) -> pl.Series:
        return order.str.replace_many(dict(self.ESCAPES))

    def codes_of_lines(self, lines: pl.Series) -> pl.Series:
        return self._hash(lines.str.replace_many({escaped: plain for plain, escaped in self.ESCAPES}))

    @staticmethod
    def _hash(values: pl.Series) -> pl.Series:
        return values.to_frame("value").select(polars_hash.col("value").nchash.xxh3_64()).to_series()


def coding_for(modulus: int | None) -> Coding:
    return Remainders(modulus) if modulus else Strings()
