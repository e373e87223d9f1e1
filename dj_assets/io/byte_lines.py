"""Counts, finds and quotes lines in a block of bytes. Lines count from zero, and each ends with a newline."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dj_assets.columnar import arrays

EXCERPT_LENGTH = 1000
"""How much of a rejected record is shown: bytes of raw data, or characters of a string."""
MIN_BYTES_FOR_NUMPY = 1 << 14
"""From this size on, NumPy counts faster than `bytes.count`. It also releases the GIL."""


def count_lines(block: bytes) -> int:
    if block and block.find(b"\n") == len(block) - 1:  # For a file of one record, finding is faster than counting.
        return 1
    if len(block) < MIN_BYTES_FOR_NUMPY:
        return block.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def line_getter(block: bytes) -> Callable[[int], bytes]:
    """Return a function from a line's index to its bytes. The block is only searched if the function is called."""

    @cache
    def newline_offsets() -> list[int]:
        return [-1, *np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")).tolist()]

    def get_line(line: int) -> bytes:
        offsets = newline_offsets()
        return block[offsets[line] + 1 : offsets[line + 1]]

    return get_line


def excerpt(raw: bytes) -> str:
    """Return the start of a record as text, to show beside the reason why it was rejected."""
    return raw[:EXCERPT_LENGTH].decode(errors="backslashreplace").rstrip("\r\n")


def blank_invalid_utf8(block: bytes) -> tuple[bytes, list[int]]:
    """Return the block with each line that is not UTF-8 made blank, and the indexes of those lines."""
    try:
        # Unlike `decode`, Arrow's validation copies nothing.
        arrays.strings_from_buffer(np.array([0, len(block)]), block).validate(full=True)
    except ValueError:
        lines = block.split(b"\n")
        invalid = [index for index, line in enumerate(lines) if line.decode(errors="ignore").encode() != line]
        for index in invalid:
            lines[index] = b""
        return b"\n".join(lines), invalid
    return block, []
