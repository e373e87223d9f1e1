"""Reads Criteo's click logs.

A line has an optional id, an optional label, 13 numbers (the dense features), and 26 categories in hexadecimal (the
sparse features). The lines are parsed by `criteo_kernel`, a loop that Numba compiles, which is imported as `kernel`.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.io.byte_lines import count_lines, excerpt, line_getter
from dj_assets.io.formats import criteo_kernel as kernel
from dj_assets.io.formats.criteo_kernel import DENSE_COUNT, SPARSE_COUNT
from dj_assets.io.records import ParsedRecords, Work
from dj_assets.io.source_stream import SourceStream

FEATURE_COUNT = DENSE_COUNT + SPARSE_COUNT
LABEL_VALUES = {b"0", b"1", b"-1", b"0.0", b"1.0"}
SAMPLE_BYTES = 1 << 14
"""How much of a file is looked at to find its layout."""
MIN_DISTINCT_SHARE_OF_IDS = 0.9
"""A first column may hold ids only if more than this share of its values are distinct."""


class Layout(NamedTuple):
    delimiter: bytes
    has_header: bool
    has_id: bool
    has_label: bool


def read(stream: SourceStream) -> Iterator[Work]:
    if not stream.head.strip():
        return
    layout = _detect_layout(stream)
    id_field = stream.options.id
    if id_field and not layout.has_id:
        raise stream.error("there is no id column before the label. Remove source.id.")
    for index, block in enumerate(stream.line_blocks()):
        if layout.has_header and index == 0 and stream.is_first_range:
            block = _blank_header(block)
        yield Work(len(block), partial(_parse, block, layout, id_field))


def _detect_layout(stream: SourceStream) -> Layout:
    sample = stream.head[:SAMPLE_BYTES]
    delimiter = max((b"\t", b",", b";"), key=sample.count)
    lines = [line.rstrip(b"\r") for line in sample.split(b"\n") if line.strip(b"\r")]
    complete_lines = lines[:-1] or lines  # The sample may end inside the last one.
    [(delimiter_count, _)] = Counter(line.count(delimiter) for line in complete_lines).most_common(1)
    width = delimiter_count + 1
    leading_count = width - FEATURE_COUNT  # The columns before the features: an id, a label, both or neither.
    if not 0 <= leading_count <= 2:
        expected = f"{DENSE_COUNT} integers and {SPARSE_COUNT} categories, after an optional id and label"
        raise stream.error(f"its lines have {width} columns. Criteo's have {expected}, between tabs or commas.")

    # In a header, the places of the numbers hold names.
    first_row = complete_lines[0].split(delimiter)
    dense_cells = first_row[leading_count : leading_count + DENSE_COUNT]
    has_header = sum(cell.strip(b'"')[:1].isalpha() for cell in dense_cells) > DENSE_COUNT // 2
    first_name = first_row[0].strip(b'"').lower()
    if has_header and leading_count == 0 and first_name in (b"id", b"label"):
        raise stream.error(f"a column is missing. After the {first_name.decode()} there should be {FEATURE_COUNT}.")
    if leading_count != 1:
        return Layout(delimiter, has_header, has_id=leading_count == 2, has_label=leading_count == 2)
    first_column = [line.partition(delimiter)[0] for line in complete_lines]
    has_id = first_name == b"id" if has_header else _look_like_ids(first_column)
    return Layout(delimiter, has_header, has_id, has_label=not has_id)


def _look_like_ids(cells: list[bytes]) -> bool:
    """Return whether a column hardly repeats, and has values that a label cannot have."""
    distinct = set(cells)
    return len(distinct) > MIN_DISTINCT_SHARE_OF_IDS * len(cells) and not distinct <= LABEL_VALUES


def _blank_header(block: bytes) -> bytes:
    """Empty the first line that has anything in it. It stays as a blank, so that no line's number changes."""
    header_start = len(block) - len(block.lstrip(b"\r\n"))
    return block[:header_start] + block[block.find(b"\n", header_start) :]


def _parse(block: bytes, layout: Layout, id_field: str | None) -> ParsedRecords:
    data = np.frombuffer(block, np.uint8)
    line_count = count_lines(block)
    # A valid line has at least its delimiters, which keeps the arrays small when most lines are blank.
    max_rows = min(line_count, len(data) // FEATURE_COUNT) + 1
    status = np.empty(line_count, np.int8)
    id_bytes = np.empty(len(data) if layout.has_id else 0, np.uint8)
    id_offsets = np.zeros(max_rows + 1, np.int64)
    labels = np.full(max_rows, np.nan, np.float32)
    numbers = np.empty((max_rows, DENSE_COUNT), np.float64)
    categories = np.empty((max_rows, SPARSE_COUNT), np.uint32)
    row_count = kernel.scan(
        data, kernel.DIGIT_VALUES, ord(layout.delimiter), layout.has_id, layout.has_label,
        status, id_bytes, id_offsets, labels, numbers.ravel(), categories.ravel(),
    )  # fmt: skip

    columns = {
        "label": arrays.from_numpy(labels[:row_count]),
        "dense": arrays.from_numpy(numbers[:row_count]),
        "sparse": arrays.from_numpy(categories[:row_count]),
    }
    if id_field:
        columns[id_field] = arrays.strings_from_buffer(id_offsets[: row_count + 1], id_bytes)
    get_line = line_getter(block)
    valid_lines = np.flatnonzero(status == kernel.OK)
    parsed = ParsedRecords(line_count, valid_lines, columns, excerpt_at=lambda line: excerpt(get_line(line)))
    for line in np.flatnonzero((status != kernel.OK) & (status != kernel.BLANK)).tolist():
        parsed.note_unreadable(line, _describe_error(int(status[line]), parsed.excerpt_at(line), layout))
    return parsed


def _describe_error(status: int, line: str, layout: Layout) -> str:
    expected = []
    if layout.has_id:
        expected.append("an ASCII id")
    if layout.has_label:
        expected.append("a label, 0 or 1")
    expected += ["a number"] * DENSE_COUNT
    expected += [f"up to {kernel.MAX_HEX_DIGITS} hexadecimal digits"] * SPARSE_COUNT

    cells = line.split(layout.delimiter.decode())
    if status == kernel.WRONG_COLUMN_COUNT or len(cells) != len(expected):
        return f"{len(cells)} columns, where there should be {len(expected)}"
    column = status  # A positive status is the column, counted from 1, that could not be read.
    return f'column {column} is "{cells[column - 1]}", where there should be {expected[column - 1]}'
