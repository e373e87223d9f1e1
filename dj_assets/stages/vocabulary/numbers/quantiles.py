"""Finds exact quantiles from the counts of a column's distinct numbers.

A number is counted under its *key*, an unsigned integer that sorts as the number does.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from dj_assets.columnar.arrays import NumpyArray

SIGN_BIT = np.uint64(1 << 63)


def count_numbers(numbers: NumpyArray) -> pl.DataFrame:
    """Return the `key` and the `count` of each distinct number in a vector of finite floats of 64 bits."""
    distinct, counts = np.unique(numbers + 0.0, return_counts=True)  # Adding zero makes -0.0 the same as 0.0.
    bits = distinct.view(np.uint64)
    keys = np.where(bits & SIGN_BIT, ~bits, bits | SIGN_BIT)
    return pl.DataFrame({"key": keys, "count": counts.astype(np.uint64)})


def quantile_boundaries(sorted_counts: Iterable[pl.DataFrame], value_count: int, bucket_count: int) -> list[float]:
    """Return the numbers at which the second and later buckets start, for buckets of about one size.

    They are the quantiles of NumPy's method `higher`, less those that repeat or that equal the smallest number.
    `sorted_counts` has each key once and in order, and its counts add up to `value_count`.
    """
    return _numbers_of(np.unique(quantile_keys(sorted_counts, value_count, bucket_count))[1:])


def quantile_keys(sorted_counts: Iterable[pl.DataFrame], value_count: int, bucket_count: int) -> NumpyArray:
    """Return the key at which each bucket starts. The first is that of the smallest number, and some may repeat."""
    # A rank counts from zero, and is rounded up.
    ranks = np.array([-((value_count - 1) * bucket // -bucket_count) for bucket in range(bucket_count)], np.int64)
    keys: list[int] = []
    values_seen = 0
    for counts in sorted_counts:
        ends = values_seen + counts["count"].to_numpy().astype(np.int64).cumsum()
        ranks_here = ranks[(ranks >= values_seen) & (ranks < ends[-1])]
        keys.extend(counts["key"].gather(np.searchsorted(ends, ranks_here, "right")))
        values_seen = int(ends[-1])
    return np.array(keys, np.uint64)


def _numbers_of(keys: NumpyArray) -> list[float]:
    numbers: list[float] = np.where(keys & SIGN_BIT, keys ^ SIGN_BIT, ~keys).view(np.float64).tolist()
    return numbers
