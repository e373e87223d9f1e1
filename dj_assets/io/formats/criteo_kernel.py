"""The kernel, a loop over arrays that Numba compiles, that parses Criteo's click logs.

Throughout, `at` is a position in the input `data`. Every line ends in a newline, which ends any value, so the loops
need no other bound. The argument `digits` is always DIGIT_VALUES.
"""

from typing import Any

import numpy as np

from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import non_negative

DENSE_COUNT = 13  # The decimal numbers in a line.
SPARSE_COUNT = 26  # The hexadecimal categories in a line.
MAX_HEX_DIGITS = 8
MAX_NUMBER_CHARS = 32
EXACT_FLOAT_LIMIT = 10**14
"""A whole number below this, with one more digit, is exact as a float."""

# The status of a line. A positive status is the column, counted from 1, that could not be read.
OK = 0
BLANK = -1
WRONG_COLUMN_COUNT = -2

NEWLINE, RETURN, SPACE, MINUS, DOT, ZERO, NINE = b"\n\r -.09"
ASCII_END = 128
NOT_A_DIGIT = -1
DIGIT_VALUES = np.array(
    [int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else NOT_A_DIGIT for byte in range(256)], np.int8
)
"""The value of each byte as a hexadecimal digit."""


@kernel_helper
def _is_decimal_digit(data: Any, at: int) -> bool:
    return bool(ZERO <= data[non_negative(at)] <= NINE)


@kernel_helper
def _parse_number(data: Any, start: int) -> tuple[int, float]:
    """Return the position after a decimal number, and its value, which is NaN if there is no number."""
    at = start
    sign = 1.0
    if data[non_negative(at)] == MINUS and _is_decimal_digit(data, at + 1):
        sign = -1.0
        at += 1
    # An integer is quicker to add digits to than a float, which takes over where it would have to round.
    whole = 0
    while _is_decimal_digit(data, at) and whole < EXACT_FLOAT_LIMIT:
        whole = whole * 10 + data[non_negative(at)] - ZERO
        at += 1
    value = float(whole)
    while _is_decimal_digit(data, at):
        value = value * 10 + (data[at] - ZERO)
        at += 1
    if data[non_negative(at)] == DOT and at > start:
        at += 1
        scale = 1.0
        while _is_decimal_digit(data, at):
            value = value * 10 + (data[at] - ZERO)
            scale *= 10
            at += 1
        value /= scale
    return at, sign * value if at > start else np.nan


@kernel_helper
def _parse_category(data: Any, start: int, digits: Any) -> tuple[int, int]:
    """Return the position after up to eight hexadecimal digits, and their value, which is 0 if there are none."""
    at = non_negative(start)
    # Nearly all categories have eight digits, and a loop of known length is far quicker.
    if at < len(data) - MAX_HEX_DIGITS:
        code = 0
        for index in range(MAX_HEX_DIGITS):
            code |= digits[data[at + index]] << 4 * (MAX_HEX_DIGITS - 1 - index)
        if code >= 0:  # NOT_A_DIGIT would have set the sign.
            return at + MAX_HEX_DIGITS, code
    code = 0
    while digits[data[at]] != NOT_A_DIGIT and at - start < MAX_HEX_DIGITS:
        code = code << 4 | digits[data[at]]
        at += 1
    return at, code


@kernel_helper
def _is_line_end(data: Any, at: int) -> bool:
    return bool(data[at] == NEWLINE or (data[at] == RETURN and data[at + 1] == NEWLINE))


@kernel_helper
def _status_of_early_end(data: Any, at: int, column: int) -> int:
    """Return the status of a line in which no delimiter follows the value of a column that is not the last."""
    return WRONG_COLUMN_COUNT if _is_line_end(data, at) else column


@kernel_helper
def _parse_features(
    data: Any, at: int, digits: Any, delimiter: int, column: int, row: int, numbers: Any, categories: Any
) -> tuple[int, int]:
    """Write the features that start at `at`, in `column`, to a row. Return the position reached, and the status."""
    for index in range(DENSE_COUNT):
        start = at
        at, value = _parse_number(data, at)
        numbers[non_negative(row * DENSE_COUNT + index)] = value
        if at - start > MAX_NUMBER_CHARS:
            return at, column + index
        if data[non_negative(at)] != delimiter:
            return at, _status_of_early_end(data, at, column + index)
        at += 1
    column += DENSE_COUNT
    for index in range(SPARSE_COUNT - 1):
        at, code = _parse_category(data, at, digits)
        categories[non_negative(row * SPARSE_COUNT + index)] = code
        if data[non_negative(at)] != delimiter:
            return at, _status_of_early_end(data, at, column + index)
        at += 1
    at, code = _parse_category(data, at, digits)
    categories[(row + 1) * SPARSE_COUNT - 1] = code
    if _is_line_end(data, at):
        return at, OK
    return at, WRONG_COLUMN_COUNT if data[at] == delimiter else column + SPARSE_COUNT - 1


@kernel(interpreted_rate=1_500_000)
def scan(
    data: Any, digits: Any, delimiter: int, has_id: bool, has_label: bool,
    status: Any, id_bytes: Any, id_offsets: Any, labels: Any, numbers: Any, categories: Any,
) -> int:  # fmt: skip
    """Fill `status` for each line, write a row for each valid line, and return the number of rows.

    `numbers` and `categories` are flattened matrices of rows by columns. The ids go end to end into `id_bytes`, cut at
    `id_offsets`.
    """
    at = 0
    row = 0
    for line in range(len(status)):
        line_status = BLANK if _is_line_end(data, at) else OK
        column = 1
        if has_id and line_status == OK:
            id_end = id_offsets[row]
            while data[at] != delimiter and SPACE <= data[at] < ASCII_END:
                id_bytes[id_end] = data[at]
                id_end += 1
                at += 1
            id_offsets[row + 1] = id_end
            if data[at] == delimiter:
                at += 1
            else:
                line_status = _status_of_early_end(data, at, column)
            column += 1
        if has_label and line_status == OK:
            at, label = _parse_number(data, at)
            if label != 0 and label != 1:
                line_status = column
            elif data[at] == delimiter:
                labels[row] = label
                at += 1
            else:
                line_status = _status_of_early_end(data, at, column)
            column += 1
        if line_status == OK:
            at, line_status = _parse_features(data, at, digits, delimiter, column, row, numbers, categories)

        status[line] = line_status
        if line_status == OK:
            row += 1
        while data[at] != NEWLINE:
            at += 1
        at += 1
    return row
