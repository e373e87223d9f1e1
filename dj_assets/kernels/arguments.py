"""Describes a kernel's arguments, and passes them as the functions that Numba compiles expect.

Such a function takes an array as several words: two pointers for Numba's memory management, which kernels do without,
the number of items, their size, the address of the first, then the shape, and then the strides.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class ArgumentType(NamedTuple):
    """A kernel is compiled once for each combination of these."""

    dtype: str
    dimensions: int = 0
    """It is 0 for a number."""
    is_contiguous: bool = True


def type_of(argument: Any) -> ArgumentType:
    if isinstance(argument, np.ndarray):
        return ArgumentType(argument.dtype.str, argument.ndim, argument.flags.c_contiguous)
    if isinstance(argument, bool | np.bool_):
        return ArgumentType("bool")
    if isinstance(argument, int | np.integer):
        return ArgumentType("int64")
    if isinstance(argument, float):
        return ArgumentType("float64")
    raise TypeError(f"A kernel takes arrays and numbers, not {type(argument).__name__}.")


def c_types(argument_types: Sequence[ArgumentType]) -> list[Any]:
    """Return the type of each value that `c_values` gives."""
    number_types = {"bool": ctypes.c_bool, "int64": ctypes.c_int64, "float64": ctypes.c_double}
    types: list[Any] = []
    for argument_type in argument_types:
        if argument_type.dimensions:
            types += [ctypes.c_ssize_t] * (5 + 2 * argument_type.dimensions)
        else:
            types.append(number_types[argument_type.dtype])
    return types


def c_values(arguments: Sequence[Any]) -> list[Any]:
    values: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            values += [0, 0, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides]
        else:
            values.append(argument)
    return values
