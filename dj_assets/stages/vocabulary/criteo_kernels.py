"""The kernels, loops that Numba compiles, that count and rank the categories of Criteo's click logs.

`categories.py` says what a value's key, sort key, line and code are.
"""

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.kernels import kernel
from dj_assets.kernels.instructions import non_negative, prefetch

CODE_BITS = 32
"""A key has its code in this many low bits, and its column above them."""
LENGTH_BITS = 4
LENGTH_MASK = (1 << LENGTH_BITS) - 1
"""A sort key has the number of its code's digits in these bits."""
MAX_DIGITS = 10
"""A code has at most this many decimal digits."""
POWERS_OF_TEN = 10 ** np.arange(MAX_DIGITS + 1)
PREFETCH_DISTANCE = 24
"""A place in a large table is fetched this many items before it is needed."""
NEWLINE, ZERO, NINE = b"\n09"


@kernel(interpreted_rate=3_000_000)
def count_runs(codes: NumpyArray, first_column: int, rows: int, keys: NumpyArray, counts: NumpyArray) -> int:
    """Write the distinct keys of some columns with their counts, and return how many there are.

    `codes` has the `rows` sorted codes of one column after another, starting with those of `first_column`.
    """
    found = 0
    for column in range(len(codes) // rows):
        column_bits = (first_column + column) << CODE_BITS
        end = (column + 1) * rows
        count = 1
        # A run is written again with each of its codes, which is quicker than a branch that is hard to predict.
        for index in range(column * rows, end - 1):
            keys[non_negative(found)] = column_bits | codes[non_negative(index)]
            counts[non_negative(found)] = count
            continues = codes[non_negative(index)] == codes[non_negative(index + 1)]
            found += 1 - continues
            count = count * continues + 1
        keys[found] = column_bits | codes[end - 1]
        counts[found] = count
        found += 1
    return found


@kernel(interpreted_rate=2_000_000)
def add_counts(codes: NumpyArray, counts: NumpyArray, totals: NumpyArray, seen: NumpyArray, seen_count: int) -> int:
    """Add each count to the total at its code. Append the codes that had none to `seen`, and return its new length."""
    for index in range(len(codes)):
        prefetch(totals, codes[non_negative(min(index + PREFETCH_DISTANCE, len(codes) - 1))] + 0)
        code = codes[index]
        seen[non_negative(seen_count)] = code
        seen_count += totals[code] == 0
        totals[code] += counts[index]
    return seen_count


@kernel(interpreted_rate=2_000_000)
def take_totals(codes: NumpyArray, totals: NumpyArray, counts: NumpyArray) -> None:
    """Move the total of each code to `counts`, and leave a zero in its place."""
    for index in range(len(codes)):
        prefetch(totals, codes[non_negative(min(index + PREFETCH_DISTANCE, len(codes) - 1))] + 0)
        counts[index] = totals[codes[index]]
        totals[codes[index]] = 0


@kernel(interpreted_rate=1_500_000)
def write_sort_keys(codes: NumpyArray, width: int, powers_of_ten: NumpyArray, sort_keys: NumpyArray) -> None:
    """Write the sort key of each code. None has more than `width` digits.

    With zeros added on the right to make `width` digits, numbers sort as their text does, except that 12 ties with
    120. So the number of digits comes after that.
    """
    for index in range(len(codes)):
        length = width
        while length > 1 and codes[index] < powers_of_ten[non_negative(length - 1)]:
            length -= 1
        sort_keys[index] = codes[index] * powers_of_ten[non_negative(width - length)] << LENGTH_BITS | length


@kernel(interpreted_rate=500_000)
def write_lines(sort_keys: NumpyArray, width: int, text: NumpyArray) -> int:
    """Write the line of each sort key to `text`, and return the number of bytes."""
    at = 0
    for sort_key in sort_keys:
        number = non_negative(sort_key >> LENGTH_BITS)
        # The zeros that were added on the right are written too, and the next line then overwrites them.
        for place in range(width - 1, -1, -1):
            rest = non_negative(number) // 10
            text[non_negative(at + place)] = ZERO + number - 10 * rest
            number = rest
        at += sort_key & LENGTH_MASK
        text[non_negative(at)] = NEWLINE
        at += 1
    return at


@kernel(interpreted_rate=5_000_000)
def read_lines(text: NumpyArray, codes: NumpyArray) -> int:
    """Write the code of each line, and return how many there are, or -1 if one is not just the digits of a code.

    The last line has to end with a newline too.
    """
    count = 0
    at = 0
    while at < len(text):
        start = at
        code = 0
        while ZERO <= text[non_negative(at)] <= NINE and at - start < MAX_DIGITS:
            code = code * 10 + text[non_negative(at)] - ZERO
            at += 1
        if text[non_negative(at)] != NEWLINE or at == start or code >> CODE_BITS:
            return -1
        codes[non_negative(count)] = code
        count += 1
        at += 1
    return count
