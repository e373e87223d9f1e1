"""Reads a text file that has a document on each line."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from dj_assets.columnar import arrays
from dj_assets.io.byte_lines import blank_invalid_utf8, excerpt, line_getter, size_as_rows
from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream


def read(stream: SourceStream) -> Iterator[Work]:
    for data in stream.line_blocks():
        yield Work(size_as_rows(data), partial(_parse, data, stream.options.text_field))


def _parse(data: bytes, text_field: str) -> Block:
    """Return a record for each line that is not blank."""
    valid_data, lines_not_utf8 = blank_invalid_utf8(data)
    get_line = line_getter(data)
    unreadable = [Unreadable(line, NOT_UTF8, excerpt(get_line(line))) for line in lines_not_utf8]

    lines = pl.Series("text", valid_data.decode().split("\n")[:-1]).str.strip_suffix("\r")
    has_text = lines.str.contains(r"\S")
    objects = lines.filter(has_text).to_frame().to_struct().struct.json_encode()
    # The JSON key "text" is replaced by `text_field` afterwards, because Polars reads some column names as patterns.
    objects = "{" + json.dumps(text_field) + objects.str.strip_prefix('{"text"')
    json_lines, _ = arrays.utf8_bytes(objects + "\n")
    return Block(json_lines.tobytes(), np.flatnonzero(has_text.to_numpy()), len(lines), unreadable)
