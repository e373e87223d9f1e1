"""Counts, finds and quotes lines in a block of bytes. Lines count from zero, and each ends with a newline."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import polars as pl

from dj_assets.columnar import arrays

EXCERPT_LENGTH = 1000
"""How much of a rejected record is shown: bytes of raw data, or characters of a string."""
MIN_BYTES_FOR_NUMPY = 1 << 14
"""From this size on, NumPy counts faster than `bytes.count`. It also releases the GIL."""
MIN_ROW_BYTES = 64
"""What the shortest row takes in memory, with its key and the other columns of ours."""
SAMPLING_STEP = 61
"""To estimate how many lines a block has, one byte in this many is looked at."""
LARGE_BLOCK_BYTES = 1 << 20
LARGE_SAMPLING_STEP = 509
"""A large block gives enough samples with this step, which leaves most of its bytes out of the CPU's cache."""


def count_lines(block: bytes) -> int:
    if block and block.find(b"\n") == len(block) - 1:  # For a file of one record, finding is faster than counting.
        return 1
    if len(block) < MIN_BYTES_FOR_NUMPY:
        return block.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def size_as_rows(block: bytes) -> int:
    """Return the size of a block, or about what its rows will take if that is more, as it is for very short lines."""
    step = SAMPLING_STEP if len(block) < LARGE_BLOCK_BYTES else LARGE_SAMPLING_STEP
    line_count = block[::step].count(b"\n") * step if len(block) >= MIN_BYTES_FOR_NUMPY else 0
    return max(len(block), MIN_ROW_BYTES * line_count)


def cut_short_lines(block: bytes, batch_bytes: int) -> Iterator[bytes]:
    """Yield a block in parts whose rows take about `batch_bytes`. A block of lines of ordinary length stays whole."""
    part_count = size_as_rows(block) // max(batch_bytes, len(block))
    start = 0
    while start < len(block):
        end = block.find(b"\n", start + len(block) // part_count) + 1 if part_count > 1 else 0
        end = end or len(block)
        yield block[start:end]
        start = end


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
        # Polars checks text that is not ASCII five times as fast as Arrow. It would copy the only value of a column.
        pl.Series(arrays.binary_from_buffer(np.array([0, len(block), len(block)]), block)).cast(pl.String)
    except pl.exceptions.ComputeError:
        lines = block.split(b"\n")
        invalid = [index for index, line in enumerate(lines) if line.decode(errors="ignore").encode() != line]
        for index in invalid:
            lines[index] = b""
        return b"\n".join(lines), invalid
    return block, []
