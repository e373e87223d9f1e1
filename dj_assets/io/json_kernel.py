"""Scans JSON Lines: validates each line, decodes the named fields, and copies the others as they are written.

A parser that builds typed columns would round large integers and stumble over a field whose type changes. Copying the
text does neither. Every line ends in a newline, which no rule below accepts, so no loop needs another bound.
Helpers return the position after what they read, or a negative status.
"""

from typing import Any

from dj_assets.kernels import helper, kernel

OK, BLANK, SYNTAX, NOT_OBJECT, TOO_DEEP = 0, -1, -2, -3, -4
ABSENT, STRING, SCALAR, NESTED, HALVED = 0, 1, 2, 3, 4
ALL_OTHERS = -1
MAX_DEPTH = 256

NEWLINE, QUOTE, BACKSLASH, COMMA, COLON, MINUS, PLUS, DOT, ZERO, NINE = b'\n"\\,:-+.09'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
# Python's json module writes NaN and Infinity, so real files have them.
WORDS = tuple(b"true false null NaN Infinity -Infinity ")
ESCAPES = tuple(b'"\\/bfnrt')
UNESCAPED = tuple(b'"\\/\b\f\n\r\t')


@helper
def _space(data: Any, i: int) -> int:
    while data[i] == 32 or data[i] == 9 or data[i] == 13:
        i += 1
    return i


@helper
def _hex4(data: Any, i: int) -> int:
    value = 0
    for j in range(i, i + 4):
        if ZERO <= data[j] <= NINE:
            value = value * 16 + (data[j] - ZERO)
        elif 97 <= data[j] | 32 <= 102:
            value = value * 16 + ((data[j] | 32) - 87)
        else:
            return SYNTAX
    return value


@helper
def _escape(data: Any, i: int) -> tuple[int, int]:
    """The position after the escape at `i`, and its code point."""
    if data[i + 1] != 117:  # u
        for k in range(len(ESCAPES)):
            if data[i + 1] == ESCAPES[k]:
                return i + 2, UNESCAPED[k]
        return SYNTAX, 0
    code = _hex4(data, i + 2)
    if code < 0:
        return SYNTAX, 0
    if 0xD800 <= code < 0xDC00 and data[i + 6] == BACKSLASH and data[i + 7] == 117:
        low = _hex4(data, i + 8)
        if 0xDC00 <= low < 0xE000:
            return i + 12, 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00)
    return i + 6, code


@helper
def _put_utf8(code: int, out: Any, o: int) -> int:
    if code < 0x80:
        out[o] = code
        return o + 1
    more = 1 if code < 0x800 else 2 if code < 0x10000 else 3
    out[o] = (0xFF80 >> more) & 0xFF | code >> 6 * more
    for k in range(1, more + 1):
        out[o + k] = 0x80 | (code >> 6 * (more - k)) & 0x3F
    return o + more + 1


@helper
def _string(data: Any, i: int, out: Any, o: int) -> tuple[int, int, bool]:
    """Decodes the string at `i` into `out`. Gives both new positions, and whether it held half a surrogate pair."""
    i += 1
    halved = False
    while True:
        byte = data[i]
        while (byte > QUOTE and byte != BACKSLASH) or byte == 32 or byte == 33:
            out[o] = byte
            o += 1
            i += 1
            byte = data[i]
        if byte == QUOTE:
            return i + 1, o, halved
        if byte != BACKSLASH:
            return SYNTAX, o, halved
        i, code = _escape(data, i)
        if i < 0:
            return SYNTAX, o, halved
        halved = halved or 0xD800 <= code < 0xE000
        o = _put_utf8(code, out, o)


@helper
def _digits(data: Any, i: int) -> int:
    start = i
    while ZERO <= data[i] <= NINE:
        i += 1
    return i if i > start else SYNTAX


@helper
def _scalar(data: Any, i: int) -> int:
    """A number, or one of the words."""
    j = i + 1 if data[i] == MINUS else i
    if ZERO <= data[j] <= NINE:
        j = j + 1 if data[j] == ZERO else _digits(data, j)
        if data[j] == DOT:
            j = _digits(data, j + 1)
        if j > 0 and data[j] | 32 == 101:  # e
            j = _digits(data, j + 2 if data[j + 1] == PLUS or data[j + 1] == MINUS else j + 1)
        return j
    j = i
    for k in range(len(WORDS)):
        if WORDS[k] == 32:
            if j >= 0:
                return j
            j = i
        elif j >= 0:
            j = j + 1 if data[j] == WORDS[k] else SYNTAX
    return SYNTAX


@helper
def _key(data: Any, i: int, scratch: Any) -> tuple[int, int]:
    """Decodes a key into `scratch`. Gives the position of its value, and its length."""
    if data[i] != QUOTE:
        return SYNTAX, 0
    i, length, _ = _string(data, i, scratch, 0)
    if i < 0 or data[_space(data, i)] != COLON:
        return SYNTAX, 0
    return _space(data, _space(data, i) + 1), length


@helper
def _value(data: Any, i: int, scratch: Any, closers: Any) -> int:
    depth = 0
    while True:
        if depth and closers[depth - 1] == CLOSE_OBJECT:
            i = _key(data, i, scratch)[0]
            if i < 0:
                return i
        if data[i] == OPEN_OBJECT or data[i] == OPEN_ARRAY:
            if depth == MAX_DEPTH:
                return TOO_DEEP
            closers[depth] = data[i] + 2
            i = _space(data, i + 1)
            if data[i] != closers[depth]:
                depth += 1
                continue
            i += 1
        else:
            i = _string(data, i, scratch, 0)[0] if data[i] == QUOTE else _scalar(data, i)
            if i < 0:
                return i
        while depth and data[_space(data, i)] == closers[depth - 1]:
            i = _space(data, i) + 1
            depth -= 1
        if not depth:
            return i
        i = _space(data, i)
        if data[i] != COMMA:
            return SYNTAX
        i = _space(data, i + 1)


@helper
def _which(key: Any, length: int, names: Any, name_ends: Any) -> int:
    for k in range(len(name_ends) - 1):
        same = 0
        if name_ends[k + 1] - name_ends[k] == length:
            while same < length and key[same] == names[name_ends[k] + same]:
                same += 1
            if same == length:
                return k
    return -1


@helper
def _copy(data: Any, start: int, end: int, out: Any, o: int) -> int:
    for j in range(end - start):
        out[o + j] = data[start + j]
    return o + end - start


@helper
def _kind(first: int) -> int:
    if first == QUOTE:
        return STRING
    if first in (OPEN_OBJECT, OPEN_ARRAY):
        return NESTED
    return ABSENT if first == 110 else SCALAR  # n


@kernel(interpreted_rate=8_000_000)
def scan(
    data: Any,
    names: Any,
    name_ends: Any,
    taken: int,
    status: Any,
    out: Any,
    ends: Any,
    kinds: Any,
    scratch: Any,
    closers: Any,
) -> int:
    """Fills `status` for each line, and gives the number of good ones.

    Column k holds the field `names[k]`, and the last column the object without the first `taken` of those fields,
    or with only the named ones.
    Column k has its own stretch of `out`, as long as `data`; `ends` and `kinds` have a row of columns for each record.
    """
    rest = len(name_ends) - 1
    width = rest + 1
    i = row = 0
    for k in range(width):
        ends[k] = k * len(data)
    for line in range(len(status)):
        start, this, after = i, row * width, (row + 1) * width
        for k in range(width):
            ends[after + k] = ends[this + k]
            kinds[this + k] = ABSENT
        if data[i] == 0xEF and data[i + 1] == 0xBB and data[i + 2] == 0xBF:  # A BOM, where files were joined.
            i += 3
        i = _space(data, i)
        if data[i] != OPEN_OBJECT:
            i = BLANK if data[i] == NEWLINE else NOT_OBJECT
        else:
            o = _copy(data, i, i + 1, out, ends[this + rest])
            i = _space(data, i + 1)
            more = data[i] != CLOSE_OBJECT
            while more:
                member = i
                at, length = _key(data, i, scratch)
                if at < 0:
                    i = at
                    break
                k = _which(scratch, length, names, name_ends)
                halved = False
                if k >= 0 and data[at] == QUOTE:
                    i, end, halved = _string(data, at, out, ends[this + k])
                else:
                    i = _value(data, at, scratch, closers)
                    end = _copy(data, at, i, out, ends[this + k]) if k >= 0 and i > 0 else 0
                if i < 0:
                    break
                if k >= 0:
                    ends[after + k] = ends[this + k] if halved else end
                    kinds[this + k] = HALVED if halved else _kind(data[at])
                if k >= 0 if taken == ALL_OTHERS else not 0 <= k < taken:
                    if o > ends[this + rest] + 1:
                        out[o] = COMMA
                        o += 1
                    o = _copy(data, member, i, out, o)
                i = _space(data, i)
                more = data[i] == COMMA
                i = _space(data, i + 1) if more else i if data[i] == CLOSE_OBJECT else SYNTAX
            if i >= 0:
                ends[after + rest] = _copy(data, i, i + 1, out, o)
                i = _space(data, i + 1)
                i = i if data[i] == NEWLINE else SYNTAX
        status[line] = min(i, OK)
        if i >= 0:
            row += 1
        else:
            i = start
            while data[i] != NEWLINE:
                i += 1
        i += 1
    return row
