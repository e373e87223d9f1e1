"""Puts the two types of categorical value, Criteo's numbers and any other table's strings, behind one interface.

Criteo's format is that of a public set of click logs, whose categories are hexadecimal numbers.

A batch has its values in the column `sparse`, and in an array for each column of lists. On the way to its id, a value
takes four other forms:

- Its *key* is what it is counted under. A key includes the value's column, and keys sort by column first.
- Its *sort key* orders the values of one column as their text would. It breaks ties between equal counts.
- Its *line* is its text in the column's vocabulary file.
- Its *code* is the number of 32 or 64 bits by which its id is looked up.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl
import polars_hash
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.arrays import NumpyArray

POWERS_OF_TEN = 10 ** np.arange(11, dtype=np.uint64)
UINT32_DIGITS = 10
"""A 32-bit number has at most this many decimal digits."""

COLUMN_DIGITS = 4
"""The key of a string starts with the index of its column, in this many digits."""
LINE_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}


class CategoryCodec(ABC):
    """Converts between the forms of one type of categorical value."""

    has_missing_id: ClassVar[bool]
    """Whether a missing value has an id of its own."""
    code_words: ClassVar[int]
    """How many 32-bit words a code has."""

    @abstractmethod
    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        """Return each distinct `key` in a batch's `sparse`, with its `count`."""

    @abstractmethod
    def first_keys(self, column_count: int) -> pl.Series:
        """Return for each column a key that is at or below all of its keys, and above those of the column before."""

    @abstractmethod
    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series: ...

    @abstractmethod
    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series: ...

    @abstractmethod
    def lines_to_codes(self, lines: pl.Series) -> pl.Series:
        """Return the code of each line, or null for a line that is not a value of this type."""

    @abstractmethod
    def codes(self, batch: pa.RecordBatch) -> NumpyArray:
        """Return the codes of a batch's values, as a matrix with a column for each categorical column."""


class CriteoCodec(CategoryCodec):
    """A value is a 32-bit number, and its code is that number modulo `modulus`. A missing value counts as 0.

    A key has the code in its low 32 bits, and the column in the bits above.
    """

    has_missing_id = False
    code_words = 1

    def __init__(self, modulus: int) -> None:
        self._modulus = modulus

    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        codes_by_column = self.codes(batch).T.copy()
        codes_by_column.sort()
        starts_a_run = np.ones(codes_by_column.shape, bool)
        np.not_equal(codes_by_column[:, 1:], codes_by_column[:, :-1], out=starts_a_run[:, 1:])
        run_starts = np.flatnonzero(starts_a_run)
        keys = (run_starts // batch.num_rows).view(np.uint64) << 32
        keys |= codes_by_column.ravel()[run_starts]
        run_lengths = np.diff(run_starts, append=codes_by_column.size).view(np.uint64)
        return pl.DataFrame({"key": keys, "count": run_lengths})

    def first_keys(self, column_count: int) -> pl.Series:
        return pl.Series(np.arange(column_count, dtype=np.uint64) << 32)

    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series:
        # With zeros added on the right to make ten digits, numbers sort as their decimal strings do, except that 12
        # ties with 120. So the low four bits hold the number of digits.
        codes = keys.to_numpy() & 0xFFFFFFFF
        digit_counts = np.ones(len(codes), np.uint8)
        for power in POWERS_OF_TEN[1 : len(str(self._modulus))]:
            digit_counts += codes >= power
        return pl.Series(((codes * POWERS_OF_TEN[UINT32_DIGITS - digit_counts]) << 4) | digit_counts)

    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series:
        numbers = sort_keys.to_numpy()
        digit_counts = numbers & 0xF
        codes = (numbers >> 4) // POWERS_OF_TEN[UINT32_DIGITS - digit_counts]
        return pl.Series(codes).cast(pl.String)

    def lines_to_codes(self, lines: pl.Series) -> pl.Series:
        return lines.cast(pl.UInt32, strict=False)

    def codes(self, batch: pa.RecordBatch) -> NumpyArray:
        values = arrays.to_numpy(batch["sparse"])
        if self._modulus == 2**32:
            return values
        multiples = values // self._modulus  # NumPy vectorises division by a constant, but not the remainder.
        multiples *= self._modulus
        remainders: NumpyArray = np.subtract(values, multiples, out=multiples)
        return remainders


class StringCodec(CategoryCodec):
    """A value is a string, and its code is a 64-bit hash. The empty string is a missing value."""

    has_missing_id = True
    code_words = 2

    def count(self, batch: pa.RecordBatch) -> pl.DataFrame:
        column_count = batch["sparse"].type.list_size
        values = pl.Series(batch["sparse"].flatten())
        keys = self.first_keys(column_count).gather(np.tile(np.arange(column_count), batch.num_rows)) + values
        return _count_keys(keys.filter(values != ""))

    def first_keys(self, column_count: int) -> pl.Series:
        return pl.Series([_key_prefix(column) for column in range(column_count)])

    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series:
        return keys.str.slice(COLUMN_DIGITS)

    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series:
        return sort_keys.str.replace_many(LINE_ESCAPES)

    def lines_to_codes(self, lines: pl.Series) -> pl.Series:
        unescapes = {escaped: plain for plain, escaped in LINE_ESCAPES.items()}
        return _hash_strings(lines.str.replace_many(unescapes))

    def codes(self, batch: pa.RecordBatch) -> NumpyArray:
        return string_codes(batch["sparse"].flatten()).reshape(batch.num_rows, -1)


def count_categories(codec: CategoryCodec, list_arrays: Mapping[int, str], batch: pa.RecordBatch) -> pl.DataFrame:
    """Return each distinct `key` in a batch, with its `count`. `list_arrays` names the arrays of lists, by column."""
    counts = [codec.count(batch)] if "sparse" in batch.schema.names else []
    for column, name in list_arrays.items():
        items = pl.Series(batch[name].flatten())
        counts.append(_count_keys(_key_prefix(column) + items.filter(items != "")))
    return pl.concat(counts)


def string_codes(values: pa.Array) -> NumpyArray:
    return _hash_strings(pl.Series(values)).to_numpy()


def _key_prefix(column: int) -> str:
    return str(column).zfill(COLUMN_DIGITS)


def _count_keys(keys: pl.Series) -> pl.DataFrame:
    return keys.to_frame("key").group_by("key").agg(count=pl.len().cast(pl.UInt64))


def _hash_strings(values: pl.Series) -> pl.Series:
    return values.to_frame("value").select(polars_hash.col("value").nchash.xxh3_64()).to_series()


def codec_for(modulus: int | None) -> CategoryCodec:
    """Return the codec for a vocabulary. `modulus` is None unless it is for Criteo's format."""
    return CriteoCodec(modulus) if modulus else StringCodec()
