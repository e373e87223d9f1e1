"""The kernel, a loop over arrays that Numba compiles, that turns CSV into JSON Lines with string values.

Arrow's and Polars' readers tell neither a record's line nor its offset, and one stray quote costs them the rest of the
file. Here a quote opens a cell only if the cell then closes properly. The same kernel finds where the byte ranges of a
large file start, so cutting and reading agree.

Throughout, `at` is a position in the input `data`, which ends with a line break, and `out_at` is one in the output.
"""

from typing import Any

from dj_assets.kernels import kernel, kernel_helper

NEWLINE, RETURN, SPACE, TAB, QUOTE, BACKSLASH, CLOSE_OBJECT = b'\n\r \t"\\}'
LOWER_N, LOWER_U, ZERO, NINE = b"nu09"
HEX_DIGITS = tuple(b"0123456789abcdef")
MAX_ESCAPE_BYTES = len("\\u0000")

NEEDS_MORE_DATA = -1
"""A quoted cell goes on past the end of `data`."""
NOT_CLOSED = -2
"""A cell has no proper closing quote."""
DOUBTFUL_CELL = -3
"""Quotes are taken to enclose one cell, though its lines could be rows. The record is kept."""
DOUBTFUL_ROWS = -4
"""Quotes are taken for text, though they could enclose one cell of several lines. The record is kept."""
ERROR_WIDTH = 3
"""How many items of `errors` describe a record: its line, its byte offset, and its cell count or one of the above."""


@kernel_helper
def _ends_cell(byte: int, delimiter: int) -> bool:
    return byte == delimiter or byte in (NEWLINE, RETURN)


@kernel_helper
def _is_backslash_escape(data: Any, at: int, backslashes: bool) -> bool:
    return backslashes and data[at] == BACKSLASH and data[at + 1] in (QUOTE, BACKSLASH)


@kernel_helper
def _find_closing_quote(data: Any, at: int, delimiter: int, backslashes: bool, is_last: bool) -> int:
    """Return the position of the quote that closes the one at `at`, or NOT_CLOSED, or NEEDS_MORE_DATA."""
    at += 1
    while at < len(data):
        if data[at] != QUOTE:
            at += 2 if _is_backslash_escape(data, at, backslashes) else 1
        elif data[at + 1] == QUOTE:
            at += 2
        else:
            after = at + 1
            while data[after] == SPACE and delimiter != SPACE:
                after += 1
            return at if _ends_cell(data[after], delimiter) else NOT_CLOSED
    return NOT_CLOSED if is_last else NEEDS_MORE_DATA


@kernel_helper
def _doubt_about_quotes(data: Any, record_start: int, opening_quote: int, closing_quote: int, width: int) -> int:
    """Return DOUBTFUL_CELL or DOUBTFUL_ROWS if two quotes in a TSV file could be stray ones, and otherwise 0.

    Many TSV files are written without any quoting. In those, one row's text may start with a quote and a later row's
    end with one, so that there are just as many tabs between them as whole rows have.
    """
    tabs = 0
    newlines = 0
    lines_with_numbers = 0
    for at in range(opening_quote + 1, closing_quote):
        is_indented = data[at] == NEWLINE and data[at + 1] == TAB and data[record_start] != TAB
        if data[at] == QUOTE or is_indented:  # Only a writer that quotes its cells doubles the quotes in them.
            return 0
        tabs += data[at] == TAB
        newlines += data[at] == NEWLINE
        lines_with_numbers += data[at] == NEWLINE and ZERO <= data[at + 1] <= NINE
    if newlines == 0 or tabs != newlines * (width - 1):
        return 0
    rows_are_numbered = ZERO <= data[record_start] <= NINE
    return DOUBTFUL_CELL if rows_are_numbered and lines_with_numbers < newlines else DOUBTFUL_ROWS


@kernel_helper
def _note_record(errors: Any, error_count: int, line: int, offset: int, cause: int) -> int:
    errors[error_count * ERROR_WIDTH] = line
    errors[error_count * ERROR_WIDTH + 1] = offset
    errors[error_count * ERROR_WIDTH + 2] = cause
    return error_count + 1


@kernel_helper
def _write_escaped(byte: int, out: Any, out_at: int) -> int:
    """Write one byte of a JSON string, and return the position after it."""
    if byte >= SPACE and byte != QUOTE and byte != BACKSLASH:
        out[out_at] = byte
        return out_at + 1
    out[out_at] = BACKSLASH
    if byte >= SPACE or byte == NEWLINE:
        out[out_at + 1] = byte if byte >= SPACE else LOWER_N
        return out_at + 2
    out[out_at + 1] = LOWER_U
    out[out_at + 2] = ZERO
    out[out_at + 3] = ZERO
    out[out_at + 4] = HEX_DIGITS[byte >> 4]
    out[out_at + 5] = HEX_DIGITS[byte & 0xF]
    return out_at + MAX_ESCAPE_BYTES


@kernel(interpreted_rate=4_000_000)
def convert(
    data: Any, stop: int, is_last: bool,
    width: int, delimiter: int, quotes: bool, doubts_quotes: bool, backslashes: bool, skips_spaces: bool,
    prefixes: Any, prefix_offsets: Any, out: Any, record_lines: Any, errors: Any,
) -> tuple[int, int, int, int, int]:  # fmt: skip
    """Convert the records that start before position `stop`. `is_last` says that `data` ends where the file does.

    `width` is the header's number of columns. `prefixes`, cut at `prefix_offsets`, holds the JSON that goes before each
    column's value. Without prefixes, nothing is written, and the kernel only finds where the records end.

    `record_lines` gets the line of each record that is written, counted from 0, and `errors` describes the bad ones.
    With `doubts_quotes`, it also describes those that could be read in two ways.

    Return five counts: bytes read, lines read, bytes written, records written and records in `errors`.
    """
    written_width = len(prefix_offsets) - 1
    at = 0
    line = 0
    out_at = 0
    record_count = 0
    error_count = 0
    while at < stop:
        record_start = at
        record_line = line
        record_out_start = out_at
        cell_count = 0
        record_doubt = 0
        used_count = 0  # The cells up to the last one that is not empty.
        while True:
            while skips_spaces and data[at] == SPACE:
                at += 1
            writes_cell = cell_count < written_width
            if writes_cell:
                for index in range(prefix_offsets[cell_count], prefix_offsets[cell_count + 1]):
                    out[out_at] = prefixes[index]
                    out_at += 1
            opens_quote = quotes and data[at] == QUOTE
            closing_quote = NOT_CLOSED
            if opens_quote:
                closing_quote = _find_closing_quote(data, at, delimiter, backslashes, is_last)
            if closing_quote == NEEDS_MORE_DATA:
                return record_start, record_line, record_out_start, record_count, error_count
            if doubts_quotes and closing_quote >= 0:
                doubt = _doubt_about_quotes(data, record_start, at, closing_quote, width)
                record_doubt = min(record_doubt, doubt)
                if doubt == DOUBTFUL_ROWS:
                    closing_quote = NOT_CLOSED
            cell_count += 1

            if closing_quote >= 0:
                at += 1
                if at < closing_quote:
                    used_count = cell_count
                while at < closing_quote:
                    line += data[at] == NEWLINE or (data[at] == RETURN and data[at + 1] != NEWLINE)
                    if data[at] == QUOTE or _is_backslash_escape(data, at, backslashes):
                        at += 1
                    if writes_cell:
                        out_at = _write_escaped(data[at], out, out_at)
                    at += 1
                while not _ends_cell(data[at], delimiter):
                    at += 1
            elif opens_quote and delimiter != TAB:  # Between tabs, such a quote is taken for text.
                while data[at] != NEWLINE and data[at] != RETURN:
                    at += 1
                cell_count = NOT_CLOSED
                used_count = NOT_CLOSED
            else:
                while not _ends_cell(data[at], delimiter):
                    if writes_cell:
                        out_at = _write_escaped(data[at], out, out_at)
                    if data[at] != SPACE:
                        used_count = cell_count
                    at += 1
            if data[at] != delimiter:
                break
            at += 1

        is_crlf = data[at] == RETURN and at + 1 < len(data) and data[at + 1] == NEWLINE
        at += 2 if is_crlf else 1
        line += 1
        if 0 < used_count <= written_width <= cell_count:  # Extra cells are allowed if they are empty.
            out[out_at] = QUOTE
            out[out_at + 1] = CLOSE_OBJECT
            out[out_at + 2] = NEWLINE
            out_at += 3
            record_lines[record_count] = record_line
            record_count += 1
            if record_doubt:
                error_count = _note_record(errors, error_count, record_line, record_start, record_doubt)
        else:
            out_at = record_out_start
            if written_width and used_count:  # A row of empty cells is skipped like a blank line.
                error_count = _note_record(errors, error_count, record_line, record_start, cell_count)
    return at, line, out_at, record_count, error_count
