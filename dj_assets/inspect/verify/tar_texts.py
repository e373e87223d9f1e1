"""Goes through the entries of a WebDataset tar, and hashes each sample's text. `tarfile` is far slower at this.

A sample is a series of tar entries whose names share a key, such as `42.txt` and `42.json`. Its text is the entry
`<key>.txt` or `<key>.tokens.npy`, whichever comes first.
"""

import re
import tarfile
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from dj_assets.columnar.arrays import NumpyArray

BLOCK_SIZE = tarfile.BLOCKSIZE
END_OF_ARCHIVE = bytes(2 * BLOCK_SIZE)

# The byte offsets of the fields in an entry's header.
NAME_END = 100
SIZE_START = 124
SIZE_END = 136
TYPE_START = 156
TYPE_END = 157
MAGIC_START = 257
MAGIC = b"ustar"

TEXT_ENTRY_NAME = re.compile(rb"(?P<key>(?:.*/|)[^.]+)\.(?:txt|tokens\.npy)", re.DOTALL)
PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=(?P<path>.*)\n")
"""Finds the long name in a PAX header, whose lines have the form `<length> <field>=<value>`."""


class TarEntry(NamedTuple):
    sample: int
    """The position of the sample that it is a part of."""
    name: bytes
    content: memoryview


def are_headers(data: bytes, offsets: NumpyArray) -> bool:
    """Return whether a tar header starts at each of these offsets."""
    magic_positions = offsets[:, None] + np.arange(MAGIC_START, MAGIC_START + len(MAGIC))
    return bool((np.frombuffer(data, np.uint8)[magic_positions] == list(MAGIC)).all())


def hash_texts(data: bytes, boundaries: list[int]) -> Iterator[tuple[int, bytes, int]]:
    """Yield the position, the key and the text's hash of each sample that has a text."""
    last_sample = -1
    for sample, name, content in read_entries(data, boundaries):
        if sample != last_sample and content and (match := TEXT_ENTRY_NAME.fullmatch(name)):
            yield sample, bytes(match["key"]), xxhash.xxh3_64_intdigest(content)
            last_sample = sample


def read_entries(data: bytes, boundaries: list[int]) -> Iterator[TarEntry]:
    """Yield the entries of all samples. A header with no valid size raises `ValueError`.

    Sample `n` lies between `boundaries[n]` and `boundaries[n + 1]`.
    """
    view = memoryview(data)
    for number, (header, end) in enumerate(pairwise(boundaries)):
        long_name: bytes | None = None  # A name too long for a header comes in an entry of its own, just before.
        while header + BLOCK_SIZE <= end:
            size = int(data[header + SIZE_START : header + SIZE_END].rstrip(b"\0 ") or b"0", 8)  # It is in octal.
            entry_type = data[header + TYPE_START : header + TYPE_END]
            content_start = header + BLOCK_SIZE
            content = view[content_start : content_start + size]

            if entry_type == tarfile.XHDTYPE:
                match = PAX_PATH.search(content)
                long_name = match["path"] if match else None
            elif entry_type == tarfile.GNUTYPE_LONGNAME:
                long_name = bytes(content).rstrip(b"\0")
            else:
                yield TarEntry(number, long_name or data[header : header + NAME_END].rstrip(b"\0"), content)
                long_name = None

            padding = -size % BLOCK_SIZE
            header = content_start + size + padding
