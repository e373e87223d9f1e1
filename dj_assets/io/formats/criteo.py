"""Criteo's click logs: an optional id, an optional label, 13 integers, and 26 categories in hexadecimal."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.io.records import Parsed, Unreadable, Work, count_lines, excerpt, line_getter
from dj_assets.io.source_stream import SourceStream
from dj_assets.kernels import kernel
from dj_resources.errors import UserError

DENSE, SPARSE = 13, 26
OK, BLANK, WRONG_COUNT = 0, -1, -2
"""A line's status. A positive one is the column, from 1, that could not be read."""
NEWLINE, RETURN, MINUS, DOT, ZERO = b"\n\r-.0"
LABELS = {b"0", b"1", b"-1", b"0.0", b"1.0"}
SAMPLED = 1 << 14
NOT_HEX = 16
HEX = np.array([int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else NOT_HEX for c in range(256)], np.uint8)


class Layout(NamedTuple):
    separator: bytes
    has_header: bool
    has_id: bool
    has_label: bool

    @property
    def lead(self) -> int:
        return self.has_id + self.has_label


def read(opened: SourceStream) -> Iterator[Work]:
    if not opened.head.strip():
        return
    layout, id_field = _layout(opened.head[:SAMPLED], opened.label), opened.source.id
    if id_field and not layout.has_id:
        raise opened.error("there is no id column before the label. Remove source.id.")
    for index, block in enumerate(opened.blocks()):
        if layout.has_header and index == 0 and opened.span.number == 0:
            before = len(block) - len(block.lstrip(b"\r\n"))
            block = block[:before] + block[block.find(b"\n", before) :]
        yield Work(len(block), partial(parse_block, block, layout, id_field))


def _layout(head: bytes, label: str) -> Layout:
    lines = [line.rstrip(b"\r") for line in head.split(b"\n") if line.strip(b"\r")]
    separator = max((b"\t", b",", b";"), key=head.count)
    rows = [line.split(separator) for line in lines[:-1] or lines]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    lead = width - DENSE - SPARSE
    if not 0 <= lead <= 2:
        expected = f"{DENSE} integers and {SPARSE} categories, after an optional id and label"
        raise UserError(f"{label}: its lines have {width} columns. Criteo's have {expected}, between tabs or commas.")
    # In a header, the integers' places hold names.
    names = [cell.strip(b'"')[:1].isalpha() for cell in rows[0][lead : lead + DENSE]]
    has_header = sum(names) > DENSE // 2
    first_name = rows[0][0].strip(b'"').lower()
    if has_header and not lead and first_name in (b"id", b"label"):
        raise UserError(
            f"{label}: a column is missing. After the {first_name.decode()} there should be {DENSE + SPARSE}."
        )
    if lead != 1:
        return Layout(separator, has_header, has_id=lead == 2, has_label=lead == 2)
    # Without a header, the first column is an id if it hardly repeats and has other values than a label can.
    firsts = {row[0] for row in rows}
    is_id = first_name == b"id" if has_header else len(firsts) > 0.9 * len(rows) and not firsts <= LABELS
    return Layout(separator, has_header, has_id=is_id, has_label=not is_id)


def parse_block(block: bytes, layout: Layout, id_field: str | None) -> Parsed:
    data, lines, numbers = np.frombuffer(block, np.uint8), count_lines(block), layout.has_label + DENSE
    # A good line has its separators at least, which bounds the arrays when most lines are blank.
    room = min(lines, len(data) // (DENSE + SPARSE)) + 1
    status, ids, id_ends = np.empty(lines, np.int8), np.empty(len(data), np.uint8), np.zeros(room + 1, np.int64)
    dense, sparse = np.empty((room, numbers), np.float64), np.empty((room, SPARSE), np.uint32)
    shape = layout.separator[0], layout.has_id, layout.has_label
    rows = scan(data, HEX, *shape, status, ids, id_ends, dense.ravel(), sparse.ravel())
    label = dense[:rows, 0] if layout.has_label else np.full(rows, np.nan)
    columns = {
        "label": arrays.from_numpy(label.astype(np.float32)),
        "dense": arrays.from_numpy(dense[:rows, -DENSE:]),
        "sparse": arrays.from_numpy(sparse[:rows]),
    }
    if id_field:
        columns[id_field] = arrays.strings(id_ends[: rows + 1], ids)
    text_of = line_getter(block)
    parsed = Parsed(lines, np.flatnonzero(status == OK), columns, quote=lambda line: excerpt(text_of(line)))
    for line in np.flatnonzero((status != OK) & (status != BLANK)).tolist():
        raw = parsed.quote(line)
        parsed.unreadable.append(Unreadable(line, _reason(int(status[line]), raw, layout), raw))
    return parsed


def _reason(column: int, line: str, layout: Layout) -> str:
    cells, width = line.split(layout.separator.decode()), layout.lead + DENSE + SPARSE
    if column == WRONG_COUNT or len(cells) != width:
        return f"{len(cells)} columns, where there should be {width}"
    kinds = ["an ASCII id"] * layout.has_id + ["a label, 0 or 1"] * layout.has_label
    kinds += ["a number"] * DENSE + ["up to 8 hexadecimal digits"] * SPARSE
    return f'column {column} is "{cells[column - 1]}", where there should be {kinds[column - 1]}'


@kernel(interpreted_rate=3_000_000)
def scan(
    data: Any, digits: Any, separator: int, has_id: bool, has_label: bool,
    status: Any, ids: Any, id_ends: Any, dense: Any, sparse: Any,
) -> int:  # fmt: skip
    """Fills `status` for each line, and gives the number of good ones. Missing numbers are NaN, categories 0."""
    first_number = 1 if has_id else 0
    numbers = DENSE + 1 if has_label else DENSE
    first_category = first_number + numbers
    last = first_category + SPARSE - 1
    i = row = 0
    for line in range(len(status)):
        outcome = BLANK if data[i] == NEWLINE or (data[i] == RETURN and data[i + 1] == NEWLINE) else OK
        column = 0
        while outcome == OK and column <= last:
            start, good = i, True
            if column >= first_category:
                code = seen = 0
                if i + 8 < len(data):  # Nearly all have eight digits, and a loop of known length is far quicker.
                    for k in range(8):
                        code, seen = code << 4 | digits[data[i + k]], seen | digits[data[i + k]]
                    code, i = (code, i + 8) if seen < NOT_HEX else (0, i)
                while digits[data[i]] != NOT_HEX:
                    code = (code << 4 | digits[data[i]]) & 0xFFFFFFFF
                    i += 1
                sparse[row * SPARSE + column - first_category] = code
                good = i - start <= 8
            elif column >= first_number:
                sign, value, scale = 1.0, 0.0, 1.0
                if data[i] == MINUS and digits[data[i + 1]] < 10:
                    sign = -1.0
                    i += 1
                while digits[data[i]] < 10:
                    value = value * 10 + digits[data[i]]
                    i += 1
                if data[i] == DOT and i > start:
                    i += 1
                    while digits[data[i]] < 10:
                        value, scale = value * 10 + digits[data[i]], scale * 10
                        i += 1
                    value /= scale
                dense[row * numbers + column - first_number] = sign * value if i > start else np.nan
                good = i - start <= 32
                if has_label and column == first_number:
                    good = i > start and (value == 0 or sign * value == 1)
            else:
                while data[i] != separator and 32 <= data[i] < 128:
                    ids[id_ends[row] + i - start] = data[i]
                    i += 1
                id_ends[row + 1] = id_ends[row] + i - start
            if data[i] == RETURN and data[i + 1] == NEWLINE:
                i += 1
            if not good or (data[i] != separator and data[i] != NEWLINE):
                outcome = column + 1
            elif (data[i] == NEWLINE) != (column == last):
                outcome = WRONG_COUNT
            elif column < last:
                i += 1
            column += 1
        status[line] = outcome
        row += outcome == OK
        while data[i] != NEWLINE:
            i += 1
        i += 1
    return row
