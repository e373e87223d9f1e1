"""Scans JSON Lines: validates each line, decodes the fields that the caller names, and copies the others.

`scan` is a kernel, a loop over arrays that Numba compiles. A parser that builds typed columns would round large
integers and fail on a field whose type changes between rows. Copying the text does neither.

Throughout, `at` is a position in the input `data`, and `out_at` is one in the output `out`. A helper returns the
position after what it read, or a negative status. Every line ends in a newline, which no value may contain, so the
loops need no other bound.
"""

from typing import Any

from dj_assets.kernels import kernel, kernel_helper
from dj_assets.kernels.instructions import VECTOR_BYTES, copy_bytes, lowest_bit, match_bytes

# The status of a line. Those below BLANK are errors.
OK = 0
BLANK = -1
BAD_SYNTAX = -2
NOT_OBJECT = -3
TOO_DEEP = -4
LONE_SURROGATE = -5  # An escape gives half of a surrogate pair, which UTF-8 cannot hold.

# The kind of a value. Callers rely on the order: a field that allows one kind allows all that come before it.
ABSENT = 0  # Also for null.
STRING = 1
SCALAR = 2  # A number, true or false.
NESTED = 3  # An object or an array.

KEEP_ONLY_NAMED = -1
"""As `removed_count`, it removes every field from the object except the named ones."""
NOT_NAMED = -1
"""The column of a key that is not among the names."""
MAX_DEPTH = 256

NEWLINE, RETURN, TAB, SPACE, QUOTE, BACKSLASH, COMMA, COLON = b'\n\r\t "\\,:'
MINUS, PLUS, DOT, ZERO, NINE = b"-+.09"
LOWER_A, LOWER_E, LOWER_F, LOWER_N, LOWER_U = b"aefnu"
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
BOM_0, BOM_1, BOM_2 = b"\xef\xbb\xbf"
LOWER_CASE_BIT = 0x20
OPENER_TO_CLOSER = 2
"""In ASCII, each closing bracket comes this far after its opening one."""

HIGH_SURROGATES_START = 0xD800
LOW_SURROGATES_START = 0xDC00
SURROGATES_END = 0xE000

LITERALS = tuple(b"true false null NaN Infinity -Infinity ")
"""The bytes of the values that are written as words, with a space after each word. Python's json module writes NaN and
Infinity, so real files have them."""
ESCAPE_LETTERS = tuple(b'"\\/bfnrt')
ESCAPED_BYTES = tuple(b'"\\/\b\f\n\r\t')
"""What a backslash and the letter at the same index of `ESCAPE_LETTERS` stand for."""


@kernel_helper
def _skip_spaces(data: Any, at: int) -> int:
    while data[at] == SPACE or data[at] == TAB or data[at] == RETURN:
        at += 1
    return at


@kernel_helper
def _parse_four_hex_digits(data: Any, at: int) -> int:
    """Return the value of the four digits at `at`, or BAD_SYNTAX."""
    value = 0
    for digit_at in range(at, at + 4):
        if ZERO <= data[digit_at] <= NINE:
            value = value * 16 + (data[digit_at] - ZERO)
        elif LOWER_A <= data[digit_at] | LOWER_CASE_BIT <= LOWER_F:
            value = value * 16 + ((data[digit_at] | LOWER_CASE_BIT) - LOWER_A + 10)
        else:
            return BAD_SYNTAX
    return value


@kernel_helper
def _decode_escape(data: Any, at: int) -> tuple[int, int]:
    """Return the position after the backslash escape at `at`, and its code point. A surrogate pair is one escape."""
    if data[at + 1] != LOWER_U:
        for index in range(len(ESCAPE_LETTERS)):
            if data[at + 1] == ESCAPE_LETTERS[index]:
                return at + 2, ESCAPED_BYTES[index]
        return BAD_SYNTAX, 0
    code = _parse_four_hex_digits(data, at + 2)
    if code < 0:
        return BAD_SYNTAX, 0
    is_high_surrogate = HIGH_SURROGATES_START <= code < LOW_SURROGATES_START
    if is_high_surrogate and data[at + 6] == BACKSLASH and data[at + 7] == LOWER_U:
        low = _parse_four_hex_digits(data, at + 8)
        if LOW_SURROGATES_START <= low < SURROGATES_END:
            return at + 12, 0x10000 + ((code - HIGH_SURROGATES_START) << 10) + (low - LOW_SURROGATES_START)
    return at + 6, code


@kernel_helper
def _write_utf8(code: int, out: Any, out_at: int) -> int:
    """Write a code point as UTF-8: a lead byte that gives the length, then six bits in each continuation byte."""
    if code < 0x80:
        out[out_at] = code
        return out_at + 1
    if code < 0x800:
        continuations = 1
    elif code < 0x10000:
        continuations = 2
    else:
        continuations = 3
    length_bits = (0xFF80 >> continuations) & 0xFF
    out[out_at] = length_bits | (code >> (6 * continuations))
    for index in range(1, continuations + 1):
        out[out_at + index] = 0x80 | ((code >> (6 * (continuations - index))) & 0x3F)
    return out_at + continuations + 1


@kernel_helper
def _find_special_byte(data: Any, at: int) -> int:
    """Return the position of the next control character, quote or backslash. This is the hottest loop."""
    while True:
        matches = match_bytes(data, at, 0, SPACE - 1)
        matches |= match_bytes(data, at, QUOTE, QUOTE) | match_bytes(data, at, BACKSLASH, BACKSLASH)
        if matches:
            return at + lowest_bit(matches)
        at += VECTOR_BYTES


@kernel_helper
def _decode_string(data: Any, at: int, out: Any, out_at: int) -> tuple[int, int]:
    """Decode the string at `at` into `out`, and return both new positions."""
    at += 1
    while True:
        if data[at] != BACKSLASH:  # Where all but ASCII is escaped, one escape mostly follows another.
            end = _find_special_byte(data, at)
            out_at = copy_bytes(data, at, end, out, out_at)
            at = end
        byte = data[at]
        if byte == QUOTE:
            return at + 1, out_at
        if byte != BACKSLASH:
            return BAD_SYNTAX, out_at
        at, code = _decode_escape(data, at)
        if at < 0:
            return BAD_SYNTAX, out_at
        if HIGH_SURROGATES_START <= code < SURROGATES_END:
            return LONE_SURROGATE, out_at
        out_at = _write_utf8(code, out, out_at)


@kernel_helper
def _skip_digits(data: Any, at: int) -> int:
    """Skip one digit or more."""
    start = at
    while ZERO <= data[at] <= NINE:
        at += 1
    return at if at > start else BAD_SYNTAX


@kernel_helper
def _skip_scalar(data: Any, start: int) -> int:
    """Skip a number, or one of the LITERALS."""
    at = start + 1 if data[start] == MINUS else start
    if ZERO <= data[at] <= NINE:
        at = at + 1 if data[at] == ZERO else _skip_digits(data, at)
        if data[at] == DOT:
            at = _skip_digits(data, at + 1)
        if at > 0 and data[at] | LOWER_CASE_BIT == LOWER_E:
            has_sign = data[at + 1] == PLUS or data[at + 1] == MINUS
            at = _skip_digits(data, at + 2 if has_sign else at + 1)
        return at
    # Try each literal in turn. After a mismatch, `at` stays negative until the next literal begins.
    at = start
    for index in range(len(LITERALS)):
        if LITERALS[index] == SPACE:
            if at >= 0:
                return at
            at = start
        elif at >= 0:
            at = at + 1 if data[at] == LITERALS[index] else BAD_SYNTAX
    return BAD_SYNTAX


@kernel_helper
def _decode_key(data: Any, at: int, scratch: Any) -> tuple[int, int]:
    """Decode an object's key into `scratch`. Return the position of its value, and the key's length in bytes."""
    if data[at] != QUOTE:
        return BAD_SYNTAX, 0
    at, length = _decode_string(data, at, scratch, 0)
    if at < 0:
        return at, 0
    at = _skip_spaces(data, at)
    if data[at] != COLON:
        return BAD_SYNTAX, 0
    return _skip_spaces(data, at + 1), length


@kernel_helper
def _skip_value(data: Any, at: int, scratch: Any, closers: Any) -> int:
    """Validate and skip any value. `closers` is the stack of brackets that have yet to close."""
    depth = 0
    while True:
        if depth and closers[depth - 1] == CLOSE_OBJECT:
            at = _decode_key(data, at, scratch)[0]
            if at < 0:
                return at
        if data[at] == OPEN_OBJECT or data[at] == OPEN_ARRAY:
            if depth == MAX_DEPTH:
                return TOO_DEEP
            closers[depth] = data[at] + OPENER_TO_CLOSER
            at = _skip_spaces(data, at + 1)
            if data[at] != closers[depth]:
                depth += 1
                continue
            at += 1
        else:
            at = _decode_string(data, at, scratch, 0)[0] if data[at] == QUOTE else _skip_scalar(data, at)
            if at < 0:
                return at
        while depth and data[_skip_spaces(data, at)] == closers[depth - 1]:
            at = _skip_spaces(data, at) + 1
            depth -= 1
        if not depth:
            return at
        at = _skip_spaces(data, at)
        if data[at] != COMMA:
            return BAD_SYNTAX
        at = _skip_spaces(data, at + 1)


@kernel_helper
def _find_column(key: Any, length: int, names: Any, name_offsets: Any) -> int:
    """Return the position of a key among the names, or NOT_NAMED."""
    for column in range(len(name_offsets) - 1):
        matched = 0
        if name_offsets[column + 1] - name_offsets[column] == length:
            while matched < length and key[matched] == names[name_offsets[column] + matched]:
                matched += 1
            if matched == length:
                return column
    return NOT_NAMED


@kernel_helper
def _kind_of_value(first_byte: int) -> int:
    if first_byte == QUOTE:
        return STRING
    if first_byte in (OPEN_OBJECT, OPEN_ARRAY):
        return NESTED
    return ABSENT if first_byte == LOWER_N else SCALAR


@kernel_helper
def _scan_object(
    data: Any, at: int, names: Any, name_offsets: Any, removed_count: int,
    row: int, out: Any, offsets: Any, kinds: Any, scratch: Any, closers: Any,
) -> int:  # fmt: skip
    """Write the object at `at` as one row of `scan`'s output. Return the position after it, or a negative status."""
    last_column = len(name_offsets) - 1
    # These two are where the rows start in the flattened matrices `offsets` and `kinds`.
    this_row = row * (last_column + 1)
    next_row = this_row + last_column + 1
    others_at = copy_bytes(data, at, at + 1, out, offsets[this_row + last_column])
    at = _skip_spaces(data, at + 1)
    has_member = data[at] != CLOSE_OBJECT
    while has_member:
        member_start = at
        value_start, key_length = _decode_key(data, at, scratch)
        if value_start < 0:
            return value_start
        column = _find_column(scratch, key_length, names, name_offsets)
        is_named = column >= 0

        if is_named and data[value_start] == QUOTE:
            at, value_end = _decode_string(data, value_start, out, offsets[this_row + column])
        else:
            at = _skip_value(data, value_start, scratch, closers)
            value_end = copy_bytes(data, value_start, at, out, offsets[this_row + column]) if is_named and at > 0 else 0
        if at < 0:
            return at
        if is_named:
            offsets[next_row + column] = value_end
            kinds[this_row + column] = _kind_of_value(data[value_start])

        stays_in_object = is_named if removed_count == KEEP_ONLY_NAMED else not 0 <= column < removed_count
        if stays_in_object:
            if others_at > offsets[this_row + last_column] + 1:  # Something follows the opening brace already.
                out[others_at] = COMMA
                others_at += 1
            others_at = copy_bytes(data, member_start, at, out, others_at)

        at = _skip_spaces(data, at)
        has_member = data[at] == COMMA
        if has_member:
            at = _skip_spaces(data, at + 1)
        elif data[at] != CLOSE_OBJECT:
            return BAD_SYNTAX
    offsets[next_row + last_column] = copy_bytes(data, at, at + 1, out, others_at)
    return at + 1


@kernel(interpreted_rate=8_000_000)
def scan(
    data: Any, names: Any, name_offsets: Any, removed_count: int,
    status: Any, out: Any, offsets: Any, kinds: Any, scratch: Any, closers: Any,
) -> int:  # fmt: skip
    """Fill `status` for each line, write a row for each valid line, and return the number of rows.

    `names` holds the names of the fields end to end, cut at `name_offsets`. The output has a column for each name, and
    a last column with the object itself. That object lacks the first `removed_count` of the named fields, or with
    KEEP_ONLY_NAMED it has only the named fields.

    Each column's bytes go to its own part of `out`, which is as long as `data`. `offsets` (where each value starts in
    `out`) and `kinds` are flattened matrices of rows by columns. `scratch` and `closers` are working space.
    """
    width = len(name_offsets)
    at = 0
    row = 0
    for column in range(width):
        offsets[column] = column * len(data)
    for line in range(len(status)):
        line_start = at
        for column in range(width):
            offsets[(row + 1) * width + column] = offsets[row * width + column]
            kinds[row * width + column] = ABSENT
        if data[at] == BOM_0 and data[at + 1] == BOM_1 and data[at + 2] == BOM_2:  # Files were joined here.
            at += 3
        at = _skip_spaces(data, at)
        if data[at] != OPEN_OBJECT:
            at = BLANK if data[at] == NEWLINE else NOT_OBJECT
        else:
            at = _scan_object(data, at, names, name_offsets, removed_count, row, out, offsets, kinds, scratch, closers)
            if at >= 0:
                at = _skip_spaces(data, at)
                at = at if data[at] == NEWLINE else BAD_SYNTAX
        status[line] = min(at, OK)
        if at >= 0:
            row += 1
        else:
            at = line_start
            while data[at] != NEWLINE:
                at += 1
        at += 1
    return row
