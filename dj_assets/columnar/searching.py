"""Finds values in sorted NumPy arrays."""

import numpy as np

from dj_assets.columnar.arrays import NumpyArray, offsets_from_lengths


def distinct(sorted_values: NumpyArray) -> NumpyArray:
    """Return each of the values once."""
    is_new = np.ones(len(sorted_values), bool)
    is_new[1:] = sorted_values[1:] != sorted_values[:-1]
    values: NumpyArray = sorted_values[is_new]
    return values


def find_all(sorted_values: NumpyArray, wanted: NumpyArray) -> NumpyArray:
    """Return the index of every value that is among `wanted`, which must be sorted and distinct. Values may repeat."""
    if len(sorted_values) == 0:
        return np.empty(0, np.int64)
    wanted = wanted[np.searchsorted(wanted, sorted_values[0]) : np.searchsorted(wanted, sorted_values[-1], "right")]
    starts = np.searchsorted(sorted_values, wanted)
    is_found = sorted_values[starts] == wanted
    starts = starts[is_found]
    counts = np.searchsorted(sorted_values, wanted[is_found], "right") - starts
    first_outputs = offsets_from_lengths(counts)
    indexes: NumpyArray = np.arange(first_outputs[-1]) + np.repeat(starts - first_outputs[:-1], counts)
    return indexes
