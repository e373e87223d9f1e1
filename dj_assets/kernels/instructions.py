"""Operations for kernels that a processor does in an instruction or two, and that Numba would not find by itself.

These definitions say what each one means, and are what an interpreted kernel calls. `instructions_compiled.py` has what
a compiled kernel gets in their place.
"""

from typing import Any

VECTOR_BYTES = 32
"""How many bytes `match_bytes` tests at once."""
HASH_MASK = 2**63 - 1
"""Keeps the low 63 bits of a hash, so that it fits a signed 64-bit integer."""
HASH_FACTOR = 0x5851F42D4C957F2D
"""The multiplier of kernels' hashes: an odd number that spreads bits well."""


def unsigned(index: int) -> int:
    """Return an index that is not negative. Numba then leaves out its test for one that counts from the end.

    Use the result only as an index. Compiled, it has an unsigned type, which Numba may turn into a float in arithmetic.
    """
    return index


def non_negative(index: int) -> int:
    """Like `unsigned`, for an index that goes into further arithmetic, as the result is still a signed integer."""
    return index & HASH_MASK


def multiply_add(value: int, factor: int, addend: int) -> int:
    """Return `value * factor + addend` modulo 2**63, for hashing."""
    return (value * factor + addend) & HASH_MASK


def prefetch(array: Any, index: int) -> None:
    """Have the processor start to fetch an item that will soon be needed, and do not wait for it."""


def lowest_bit(mask: int) -> int:
    """Return the position of the lowest bit that is set in a mask that is not 0."""
    return (mask & -mask).bit_length() - 1


def match_bytes(data: Any, start: int, low: int, high: int) -> int:
    """Return a mask in which bit `i` is set if `low <= data[start + i] <= high`.

    It covers `VECTOR_BYTES` bytes, or as many as there are. `low` must not be above `high`.
    """
    digit_of_byte = b"0" * low + b"1" * (high - low + 1) + b"0" * (255 - high)
    digits = bytes(data[start : start + VECTOR_BYTES]).translate(digit_of_byte)
    return int(digits[::-1] or b"0", 2)


def unequal_bytes(first: Any, first_start: int, second: Any, second_start: int) -> int:
    """Return a mask in which bit `i` is set if `first[first_start + i] != second[second_start + i]`.

    It covers `VECTOR_BYTES` bytes, and both arrays must have that many.
    """
    first_bytes = bytes(first[first_start : first_start + VECTOR_BYTES])
    second_bytes = bytes(second[second_start : second_start + VECTOR_BYTES])
    if first_bytes == second_bytes:
        return 0
    return sum(1 << index for index in range(VECTOR_BYTES) if first_bytes[index] != second_bytes[index])


def copy_bytes(source: Any, start: int, end: int, target: Any, target_start: int) -> int:
    """Copy `source[start:end]` into `target`, and return the position there after the copy."""
    target_end = target_start + end - start
    target[target_start:target_end] = source[start:end]
    return target_end
