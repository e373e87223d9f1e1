"""Turns CSV into JSON Lines of strings. The same code finds where a large file's ranges start, so the two agree.

Arrow's and Polars' readers tell neither a record's line nor its offset, and one stray quote costs them the rest of
the file. Here a quote opens a cell only if the cell then closes properly.
"""

from typing import Any

from dj_assets.kernels import helper, kernel

NEWLINE, RETURN, SPACE, TAB, QUOTE, BACKSLASH, CLOSE = b'\n\r \t"\\}'
UNFINISHED, BROKEN = -1, -2
DIGITS = tuple(b"0123456789abcdef")
NOTE = 3
"""The numbers noted for a bad record: its line, its offset, and its cells or BROKEN."""


@helper
def _ends_cell(byte: int, delimiter: int) -> bool:
    return byte == delimiter or byte in (NEWLINE, RETURN)


@helper
def _is_escape(data: Any, i: int, backslashes: bool) -> bool:
    return backslashes and data[i] == BACKSLASH and data[i + 1] in (QUOTE, BACKSLASH)


@helper
def _closing(data: Any, i: int, delimiter: int, backslashes: bool, columns: int, is_last: bool) -> int:
    """The position of the quote that closes the one at `i`."""
    i += 1
    tabs = breaks = 0
    while i < len(data):
        if data[i] != QUOTE:
            tabs, breaks = tabs + (data[i] == TAB), breaks + (data[i] == NEWLINE)
            i += 2 if _is_escape(data, i, backslashes) else 1
        elif data[i + 1] == QUOTE:
            i += 2
        else:
            j = i + 1
            while data[j] == SPACE and delimiter != SPACE:
                j += 1
            holds_rows = delimiter == TAB and breaks > 0 and tabs == breaks * (columns - 1)  # Two stray quotes.
            return i if _ends_cell(data[j], delimiter) and not holds_rows else BROKEN
    return BROKEN if is_last else UNFINISHED


@helper
def _put(byte: int, out: Any, o: int) -> int:
    if byte >= SPACE and byte != QUOTE and byte != BACKSLASH:
        out[o] = byte
        return o + 1
    out[o] = BACKSLASH
    if byte >= SPACE or byte == NEWLINE:
        out[o + 1] = byte if byte >= SPACE else 110  # n
        return o + 2
    out[o + 1], out[o + 2], out[o + 3] = 117, 48, 48  # u00
    out[o + 4], out[o + 5] = DIGITS[byte >> 4], DIGITS[byte & 15]
    return o + 6


@kernel(interpreted_rate=4_000_000)
def convert(
    data: Any, stop: int, is_last: bool,
    columns: int, delimiter: int, quotes: bool, backslashes: bool, skips_spaces: bool,
    keys: Any, key_ends: Any, out: Any, line_of: Any, notes: Any,
) -> tuple[int, int, int, int, int]:  # fmt: skip
    """Reads the records that start before `stop`. `data` ends with a line break. With no keys, it only walks.

    Gives the bytes and lines that it got through, the bytes and records written, and the number of bad records.
    """
    width = len(key_ends) - 1
    i = line = o = rows = bad = 0
    while i < stop:
        start, first_line, first_o = i, line, o
        cells = filled = 0  # `filled` counts up to the last cell that is not empty.
        while True:
            while skips_spaces and data[i] == SPACE:
                i += 1
            writes = cells < width
            for k in range(key_ends[cells], key_ends[cells + 1]) if writes else range(0):
                out[o] = keys[k]
                o += 1
            opens = quotes and data[i] == QUOTE
            end = _closing(data, i, delimiter, backslashes, columns, is_last) if opens else BROKEN
            if end == UNFINISHED:
                return start, first_line, first_o, rows, bad
            cells += 1
            if end >= 0:
                filled = cells if end > i + 1 else filled
                i += 1
                while i < end:
                    line += data[i] == NEWLINE or (data[i] == RETURN and data[i + 1] != NEWLINE)
                    i += data[i] == QUOTE or _is_escape(data, i, backslashes)
                    o = _put(data[i], out, o) if writes else o
                    i += 1
                while not _ends_cell(data[i], delimiter):
                    i += 1
            elif opens and delimiter != TAB:  # Between tabs, quotes are mostly just text.
                while data[i] != NEWLINE and data[i] != RETURN:
                    i += 1
                cells = filled = BROKEN
            else:
                while not _ends_cell(data[i], delimiter):
                    o = _put(data[i], out, o) if writes else o
                    filled = cells if data[i] != SPACE else filled
                    i += 1
            if data[i] != delimiter:
                break
            i += 1
        i += 2 if data[i] == RETURN and i + 1 < len(data) and data[i + 1] == NEWLINE else 1
        line += 1
        if width and filled > 0 and filled <= width <= cells:
            out[o], out[o + 1], out[o + 2] = QUOTE, CLOSE, NEWLINE
            o += 3
            line_of[rows] = first_line
            rows += 1
        else:
            o = first_o
            if width and filled:
                notes[bad * NOTE], notes[bad * NOTE + 1], notes[bad * NOTE + 2] = first_line, start, cells
                bad += 1
    return i, line, o, rows, bad
