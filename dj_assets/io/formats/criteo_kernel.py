"""The kernel, a loop over arrays that Numba compiles, that parses Criteo's click logs.

Throughout, `at` is a position in the input `data`. Every line ends in a newline, which ends any value, so the loops
need no other bound. The argument `digits` is always DIGIT_VALUES.
"""

from typing import Any

import numpy as np

from dj_assets.kernels import kernel, kernel_helper

DENSE_COUNT = 13  # The decimal numbers in a line.
SPARSE_COUNT = 26  # The hexadecimal categories in a line.
MAX_HEX_DIGITS = 8
MAX_NUMBER_CHARS = 32

# The status of a line. A positive status is the column, counted from 1, that could not be read.
OK = 0
BLANK = -1
WRONG_COLUMN_COUNT = -2

NEWLINE, RETURN, SPACE, MINUS, DOT = b"\n\r -."
ASCII_END = 128
NOT_A_DIGIT = 16
DIGIT_VALUES = np.array(
    [int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else NOT_A_DIGIT for byte in range(256)], np.uint8
)
"""The value of each byte as a hexadecimal digit. Those below 10 are the decimal digits."""


@kernel_helper
def _parse_number(data: Any, start: int, digits: Any) -> tuple[int, float]:
    """Return the position after a decimal number, and its value, which is NaN if there is no number."""
    at = start
    sign = 1.0
    value = 0.0
    if data[at] == MINUS and digits[data[at + 1]] < 10:
        sign = -1.0
        at += 1
    while digits[data[at]] < 10:
        value = value * 10 + digits[data[at]]
        at += 1
    if data[at] == DOT and at > start:
        at += 1
        scale = 1.0
        while digits[data[at]] < 10:
            value = value * 10 + digits[data[at]]
            scale *= 10
            at += 1
        value /= scale
    return at, sign * value if at > start else np.nan


@kernel_helper
def _parse_category(data: Any, at: int, digits: Any) -> tuple[int, int]:
    """Return the position after a hexadecimal number, and its value, which is 0 if there is no number."""
    code = 0
    # Nearly all categories have eight digits, and a loop of known length is far quicker.
    if at + MAX_HEX_DIGITS < len(data):
        all_bits = 0
        for index in range(MAX_HEX_DIGITS):
            digit = digits[data[at + index]]
            code = code << 4 | digit
            all_bits |= digit
        if all_bits < NOT_A_DIGIT:  # No digit has the one bit that NOT_A_DIGIT has.
            at += MAX_HEX_DIGITS
        else:
            code = 0
    while digits[data[at]] != NOT_A_DIGIT:
        code = (code << 4 | digits[data[at]]) & 0xFFFFFFFF
        at += 1
    return at, code


@kernel(interpreted_rate=3_000_000)
def scan(
    data: Any, digits: Any, delimiter: int, has_id: bool, has_label: bool,
    status: Any, id_bytes: Any, id_offsets: Any, numbers: Any, categories: Any,
) -> int:  # fmt: skip
    """Fill `status` for each line, write a row for each valid line, and return the number of rows.

    `numbers` (the label, if any, and the dense values) and `categories` are flattened matrices of rows by columns.
    The ids go end to end into `id_bytes`, cut at `id_offsets`.
    """
    first_number_column = 1 if has_id else 0
    number_count = DENSE_COUNT + 1 if has_label else DENSE_COUNT
    first_category_column = first_number_column + number_count
    last_column = first_category_column + SPARSE_COUNT - 1
    at = 0
    row = 0
    for line in range(len(status)):
        is_blank = data[at] == NEWLINE or (data[at] == RETURN and data[at + 1] == NEWLINE)
        line_status = BLANK if is_blank else OK
        column = 0
        while line_status == OK and column <= last_column:
            start = at
            is_valid = True
            if column >= first_category_column:
                at, code = _parse_category(data, at, digits)
                categories[row * SPARSE_COUNT + column - first_category_column] = code
                is_valid = at - start <= MAX_HEX_DIGITS
            elif column >= first_number_column:
                at, value = _parse_number(data, at, digits)
                numbers[row * number_count + column - first_number_column] = value
                is_valid = at - start <= MAX_NUMBER_CHARS
                if has_label and column == first_number_column:
                    is_valid = value == 0 or value == 1
            else:
                while data[at] != delimiter and SPACE <= data[at] < ASCII_END:
                    id_bytes[id_offsets[row] + at - start] = data[at]
                    at += 1
                id_offsets[row + 1] = id_offsets[row] + at - start

            if data[at] == RETURN and data[at + 1] == NEWLINE:
                at += 1
            if not is_valid or (data[at] != delimiter and data[at] != NEWLINE):
                line_status = column + 1
            elif (data[at] == NEWLINE) != (column == last_column):
                line_status = WRONG_COLUMN_COUNT
            elif column < last_column:
                at += 1
            column += 1
        status[line] = line_status
        if line_status == OK:
            row += 1
        while data[at] != NEWLINE:
            at += 1
        at += 1
    return row
