"""Extracts the *named* fields, those that a recipe asks for, from JSON Lines as Arrow columns.

The scanning is done by `json_kernel`, a loop that Numba compiles, which is imported as `kernel`.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io import json_kernel as kernel
from dj_assets.io.byte_lines import blank_invalid_utf8, count_lines, excerpt, line_getter
from dj_assets.io.field_names import TURN_FIELDS
from dj_assets.io.notices import NoticeKind
from dj_assets.io.options import CATEGORICAL_SETTING, ReadOptions
from dj_assets.io.records import IS_NESTED_SUFFIX, IS_NUMBER_SUFFIX, NOT_UTF8, ParsedRecords

REASON_BY_STATUS = {
    kernel.NOT_OBJECT: "not a JSON object",
    kernel.TOO_DEEP: f"nested more than {kernel.MAX_DEPTH} deep",
}
SURROGATE_ESCAPE = re.compile(
    rb"(?P<sound>\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)
"""Matches half of a surrogate pair. It first passes over what is sound: an escaped backslash, or a whole pair."""


class ScanResult(NamedTuple):
    """The kernel's output. `status` has a code for each line, and the other arrays an item for each valid line."""

    status: arrays.NumpyArray
    values: list[pa.Array]
    """A column for each named field. A string is decoded, and any other value is JSON as it is written."""
    kinds: arrays.NumpyArray
    """A matrix with the kind of each value, such as `kernel.STRING`, and a column for each named field."""
    other_fields: pa.Array
    """Each record as a JSON object, less the fields that `scan_fields` was told to remove."""


def parse_block(block: bytes, options: ReadOptions) -> ParsedRecords:
    """Return the records of a block of JSON Lines, with a column for each field in `options.named`."""
    removed_names = [name for name in options.named if options.moves_to_text(name)]
    names = list(dict.fromkeys([*removed_names, *options.named]))
    get_line = line_getter(block)
    valid_block, lines_not_utf8 = blank_invalid_utf8(block)
    scanned = scan_fields(valid_block, names, len(removed_names))
    has_lone_surrogate = scanned.status == kernel.LONE_SURROGATE
    if has_lone_surrogate.any():
        scanned = scan_fields(SURROGATE_ESCAPE.sub(_replace_if_lone, valid_block), names, len(removed_names))

    parsed = ParsedRecords(
        line_count=len(scanned.status),
        record_lines=np.flatnonzero(scanned.status == kernel.OK),
        columns={name: _nullable_column(scanned, names.index(name)) for name in options.named},
        other_fields=scanned.other_fields,
        excerpt_at=lambda line: excerpt(get_line(line)),
        field_names_at=lambda line: list(json.loads(get_line(line), parse_int=str)),
    )
    for line in lines_not_utf8:
        parsed.note_unreadable(line, NOT_UTF8)
    for line in np.flatnonzero(scanned.status < kernel.BLANK).tolist():
        reason = REASON_BY_STATUS.get(scanned.status[line]) or _describe_syntax_error(get_line(line))
        parsed.note_unreadable(line, reason)

    kinds = scanned.kinds
    for index, name in enumerate(names):
        is_kept = apply_kinds(parsed, name, kinds[:, index], options)
        kinds = kinds[is_kept]
    parsed.notice(has_lone_surrogate[parsed.record_lines], NoticeKind.LONE_SURROGATE)
    return parsed


def _replace_if_lone(escape: re.Match[bytes]) -> bytes:
    return escape["sound"] or rb"\ufffd"


def apply_kinds(parsed: ParsedRecords, name: str, kinds: arrays.NumpyArray, options: ReadOptions) -> arrays.NumpyArray:
    """Reject the records in which a named field has a kind of value that it may not have. Return a mask of the rest.

    For a table's column, also note which of its values are numbers or lists.
    """
    if name in options.table_columns:
        parsed.columns[name + IS_NUMBER_SUFFIX] = pa.array(kinds == kernel.SCALAR)
    if name in options.list_columns:
        parsed.columns[name + IS_NESTED_SUFFIX] = pa.array(kinds == kernel.NESTED)
        return np.ones(len(kinds), bool)
    is_text = options.is_text(name)
    # A number may be one of several fields that make the text, as a year is beside a title.
    must_be_string = is_text and len(options.text) <= 1
    is_wrong: arrays.NumpyArray = kinds > (kernel.STRING if must_be_string else kernel.SCALAR)

    reason = f'"{name}" is not a string' if is_text else f'"{name}" is a list or an object, not a single value'
    if is_text and name in TURN_FIELDS:
        reason += " (for conversations, remove source.text)"
    if options.named[name] == CATEGORICAL_SETTING:
        reason += " (for lists of categories, name it under source.categorical_lists)"
    parsed.reject(is_wrong, reason)
    return ~is_wrong


def scan_fields(block: bytes | arrays.NumpyArray, names: Sequence[str], removed_count: int) -> ScanResult:
    """Run the kernel over JSON Lines in valid UTF-8.

    `other_fields` of the result lacks the first `removed_count` of the named fields. With `kernel.KEEP_ONLY_NAMED` in
    place of a count, it has only the named fields.
    """
    data = np.frombuffer(block, np.uint8)
    data.flags.writeable = False  # Numba would compile the kernel a second time for a writeable array.
    line_count = count_lines(block) if isinstance(block, bytes) else int(np.count_nonzero(data == ord("\n")))
    encoded_names = [name.encode() for name in names]
    name_bytes = np.frombuffer(b"".join(encoded_names), np.uint8)
    name_offsets = arrays.offsets_from_lengths(np.array([len(name) for name in encoded_names], np.int64))

    width = len(names) + 1
    status = np.empty(line_count, np.int8)
    out = np.empty(width * len(data), np.uint8)  # Pages that are never written take no memory.
    offsets = np.empty((line_count + 1, width), np.int64)
    kinds = np.empty((line_count, width), np.int8)
    scratch = np.empty(len(data), np.uint8)
    closers = np.empty(kernel.MAX_DEPTH, np.uint8)
    row_count = kernel.scan(
        data, name_bytes, name_offsets, removed_count, status, out, offsets.ravel(), kinds.ravel(), scratch, closers
    )

    columns = []
    for bounds in offsets[: row_count + 1].T:
        columns.append(arrays.strings_from_buffer(bounds - bounds[0], out[bounds[0] : bounds[-1]]))
    return ScanResult(status, columns[:-1], kinds[:row_count], columns[-1])


def _nullable_column(scanned: ScanResult, index: int) -> pa.Array:
    """Return the values of one named field, with a null where a record lacks it."""
    values = scanned.values[index]
    validity = np.packbits(scanned.kinds[:, index] != kernel.ABSENT, bitorder="little")
    return pa.Array.from_buffers(values.type, len(values), [pa.py_buffer(validity), *values.buffers()[1:]])


def _describe_syntax_error(line: bytes) -> str:
    """Ask Python's parser what is wrong with a line, since the kernel only says that something is."""
    try:
        json.loads(line.decode(), parse_int=str)
    except json.JSONDecodeError as error:
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "not valid JSON"
