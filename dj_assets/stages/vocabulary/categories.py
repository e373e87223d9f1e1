"""Puts the two types of categorical value, Criteo's numbers and any other table's strings, behind one interface.

Criteo's format is that of a public set of click logs, whose categories are hexadecimal numbers.

A batch has its values in the column `sparse`, and in an array for each column of lists. On the way to its id, a value
takes four other forms:

- Its *key* is what it is counted under. A key includes the value's column, and keys sort by column first. Once counts
  are regrouped by column, a key may be without it.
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
from dj_assets.stages.vocabulary import criteo_kernels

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
    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series: ...

    @abstractmethod
    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series: ...

    @abstractmethod
    def sort_keys_to_text(self, sort_keys: pl.Series) -> NumpyArray:
        """Return the bytes of the values' lines, each with its newline."""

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
        self._width = len(str(modulus - 1))
        """The most digits that a code has."""

    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series:
        codes = keys.to_numpy().astype(np.uint32)
        sort_keys = np.empty(len(codes), np.uint64)
        criteo_kernels.write_sort_keys(codes, self._width, criteo_kernels.POWERS_OF_TEN, sort_keys)
        return pl.Series(sort_keys)

    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series:
        numbers = sort_keys.to_numpy().view(np.int64)
        added_zeros = self._width - (numbers & criteo_kernels.LENGTH_MASK)
        codes = (numbers >> criteo_kernels.LENGTH_BITS) // criteo_kernels.POWERS_OF_TEN[added_zeros]
        return pl.Series(codes).cast(pl.String)

    def sort_keys_to_text(self, sort_keys: pl.Series) -> NumpyArray:
        text = np.empty(len(sort_keys) * (self._width + 1), np.uint8)
        size = criteo_kernels.write_lines(sort_keys.to_numpy().view(np.int64), self._width, text)
        return text[:size]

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

    def keys_to_sort_keys(self, keys: pl.Series) -> pl.Series:
        return keys.str.slice(COLUMN_DIGITS)

    def sort_keys_to_lines(self, sort_keys: pl.Series) -> pl.Series:
        return sort_keys.str.replace_many(LINE_ESCAPES)

    def sort_keys_to_text(self, sort_keys: pl.Series) -> NumpyArray:
        return arrays.value_bytes(arrays.to_array(self.sort_keys_to_lines(sort_keys) + "\n"))

    def lines_to_codes(self, lines: pl.Series) -> pl.Series:
        unescapes = {escaped: plain for plain, escaped in LINE_ESCAPES.items()}
        return hash_strings(lines.str.replace_many(unescapes))

    def codes(self, batch: pa.RecordBatch) -> NumpyArray:
        return string_codes(batch["sparse"].flatten()).reshape(batch.num_rows, -1)


def count_strings(list_arrays: Mapping[int, str], batch: pa.RecordBatch) -> pl.DataFrame:
    """Return each distinct `key` in a batch, with its `count`. `list_arrays` names the arrays of lists, by column."""
    counts = []
    if "sparse" in batch.schema.names:
        column_count = batch["sparse"].type.list_size
        values = pl.Series(batch["sparse"].flatten())
        keys = first_string_keys(column_count).gather(np.tile(np.arange(column_count), batch.num_rows)) + values
        counts.append(_count_keys(keys.filter(values != "")))
    for column, name in list_arrays.items():
        items = pl.Series(batch[name].flatten())
        counts.append(_count_keys(_key_prefix(column) + items.filter(items != "")))
    return pl.concat(counts)


def first_string_keys(column_count: int) -> pl.Series:
    """Return for each column a key that is at or below all of its keys, and above those of the column before."""
    return pl.Series([_key_prefix(column) for column in range(column_count)])


def string_codes(values: pa.Array) -> NumpyArray:
    return hash_strings(pl.Series(values)).to_numpy()


def _key_prefix(column: int) -> str:
    return str(column).zfill(COLUMN_DIGITS)


def _count_keys(keys: pl.Series) -> pl.DataFrame:
    return keys.to_frame("key").group_by("key").agg(count=pl.len().cast(pl.UInt64))


def hash_strings(values: pl.Series) -> pl.Series:
    return values.to_frame("value").select(polars_hash.col("value").nchash.xxh3_64()).to_series()


def codec_for(modulus: int | None) -> CategoryCodec:
    """Return the codec for a vocabulary. `modulus` is None unless it is for Criteo's format."""
    return CriteoCodec(modulus) if modulus else StringCodec()
