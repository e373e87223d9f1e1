"""Computes a mean and a standard deviation from exact sums.

A sum of floats depends on the order in which they are added. But every float is a fraction, so the sums are kept as
fractions, and only the final results are rounded.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dj_assets.columnar.arrays import NumpyArray

MANTISSA_BITS = 53
LIMB_BITS = 18
"""A mantissa is cut into three *limbs* of this many bits, so that a product of two is far below 2**53."""
CHUNK_VALUES = 1 << 15
"""This many products of limbs, each below 2**37, add up in a float without rounding."""
ROOT_BITS = 128
"""A square root is worked out to at least this many bits before it is rounded."""


class Moments(NamedTuple):
    """How many numbers there are, their sum, and the sum of their squares."""

    values: int = 0
    total: Fraction = Fraction(0)
    total_of_squares: Fraction = Fraction(0)

    def plus(self, other: "Moments") -> "Moments":
        return Moments(
            self.values + other.values, self.total + other.total, self.total_of_squares + other.total_of_squares
        )

    def mean(self) -> float:
        return float(self.total / self.values) if self.values else 0.0

    def standard_deviation(self) -> float:
        """Return that of the population, as NumPy and scikit-learn do."""
        if not self.values:
            return 0.0
        variance = self.total_of_squares / self.values - (self.total / self.values) ** 2
        # The root is taken in integers, since the variance of large numbers does not fit in a float.
        scaled_root = math.isqrt((variance.numerator * variance.denominator) << (2 * ROOT_BITS))
        return scaled_root / (variance.denominator << ROOT_BITS)


def moments_of(numbers: NumpyArray) -> Moments:
    """Return the moments of a vector of finite floats of 64 bits."""
    moments = Moments()
    for start in range(0, len(numbers), CHUNK_VALUES):
        moments = moments.plus(_moments_of_chunk(numbers[start : start + CHUNK_VALUES]))
    return moments


def _moments_of_chunk(numbers: NumpyArray) -> Moments:
    fractions, exponents = np.frexp(numbers)
    mantissas = (fractions * 2.0**MANTISSA_BITS).astype(np.int64)
    lowest_exponent = int(exponents.min())
    shifts = (exponents - lowest_exponent).astype(np.intp)

    limb_mask = (1 << LIMB_BITS) - 1
    low = (mantissas & limb_mask).astype(np.float64)
    middle = ((mantissas >> LIMB_BITS) & limb_mask).astype(np.float64)
    high = (mantissas >> (2 * LIMB_BITS)).astype(np.float64)  # It has the sign.
    limbs_of_square = [low * low, 2 * low * middle, 2 * low * high + middle * middle, 2 * middle * high, high * high]

    unit = Fraction(2) ** (lowest_exponent - MANTISSA_BITS)
    total = _sum_limbs([low, middle, high], shifts, bits_per_shift=1)
    total_of_squares = _sum_limbs(limbs_of_square, shifts, bits_per_shift=2)
    return Moments(len(numbers), total * unit, total_of_squares * unit**2)


def _sum_limbs(limbs: list[NumpyArray], shifts: NumpyArray, bits_per_shift: int) -> int:
    """Add up integers that are given as limbs, the lowest first, each shifted left by its number in `shifts`."""
    total = 0
    for position, limb in enumerate(limbs):
        sums_by_shift = np.bincount(shifts, weights=limb)
        for shift in np.flatnonzero(sums_by_shift).tolist():
            total += int(sums_by_shift[shift]) << (position * LIMB_BITS + shift * bits_per_shift)
    return total
