"""One file of a journal's index, which says where the lines with a given key are in some of the journal's segments.

The file has its entries in sorted order, and then a JSON footer. An entry has a 64-bit hash of a key, the number of a
segment in the footer's list, and the number of the *window* of that segment in which the line starts. The entries are
read in blocks, when they are needed. The footer has each block's first hash and checksum, and the file's name has the
footer's checksum and the number of entries.
"""

import json
import os
import re
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, NamedTuple

import xxhash

from dj_assets.store.hashing import canonical_json, hash_bytes
from dj_resources.storage import Folder

ENTRY = struct.Struct(">8sII")
BLOCK_ENTRIES = 4096
NAME = re.compile(r"(?P<checksum>[0-9a-f]{32})-(?P<entries>\d+)\.keys")
READS_PER_DOUBLING = 4
MAX_BLOCKS_PER_READ = 16
"""The more blocks have been needed, the more are read at once, so that many keys do not take a request each."""


class Segment(NamedTuple):
    """One of the journal's files, in the state in which it was indexed."""

    name: str
    stamp: str


class UnusableKeyFile(Exception):
    """The file is damaged, or another run has merged it into a larger one."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path


def hash_key(key: str) -> bytes:
    return xxhash.xxh3_64_digest(key.encode())


def write_key_file(folder: Folder, directory: str, segments: Sequence[Segment], entries: Iterable[bytes]) -> None:
    """Write a file with these entries, which must be packed and sorted."""
    remaining = iter(entries)
    blocks = []
    draft = folder.draft()
    try:
        with draft.open("wb") as file:
            while block := b"".join(islice(remaining, BLOCK_ENTRIES)):
                first_hash, _, _ = ENTRY.unpack_from(block)
                blocks.append([first_hash.hex(), xxhash.xxh3_64_hexdigest(block)])
                file.write(block)
            entry_count = file.tell() // ENTRY.size
            footer = canonical_json({"segments": segments, "blocks": blocks})
            file.write(footer)
        folder.move_into_place(draft, f"{directory}/{hash_bytes(footer)}-{entry_count}.keys")
    finally:
        draft.unlink(missing_ok=True)


class KeyFile:
    """Reads a file whose name matches `NAME`. Any method may raise `UnusableKeyFile`."""

    def __init__(self, folder: Folder, path: str, size: int, block_cache: IO[bytes]) -> None:
        """`block_cache` is a local temporary file, to which the blocks that lookups have read are appended."""
        name = NAME.fullmatch(path.rpartition("/")[2])
        assert name is not None
        self._folder = folder
        self._block_cache = block_cache
        self.path = path
        self.entry_count = int(name["entries"])
        footer = folder.read_range(path, self.entry_count * ENTRY.size, size)
        if footer is None or hash_bytes(footer) != name["checksum"]:
            raise UnusableKeyFile(path)
        content = json.loads(footer)
        self.segments = [Segment(*segment) for segment in content["segments"]]
        self._first_hashes = [bytes.fromhex(first_hash) for first_hash, _ in content["blocks"]]
        self._checksums = [checksum for _, checksum in content["blocks"]]
        self._cached_blocks: dict[int, tuple[int, int]] = {}
        """The offset and the size of each block that is in `block_cache`."""
        self._read_count = 0

    def find(self, key_hash: bytes) -> Iterator[tuple[Segment, int]]:
        """Yield the segment and the window of each line whose key has this hash."""
        first_block = max(bisect_left(self._first_hashes, key_hash) - 1, 0)
        for number in range(first_block, bisect_right(self._first_hashes, key_hash)):
            block = self._block(number)
            offset = block.find(key_hash)
            while offset >= 0:
                if offset % ENTRY.size == 0:
                    _, segment_number, window = ENTRY.unpack_from(block, offset)
                    yield self.segments[segment_number], window
                offset = block.find(key_hash, offset + 1)

    def entries(self) -> Iterator[tuple[bytes, int, int]]:
        """Yield all entries in order, unpacked."""
        for number in range(len(self._checksums)):
            [block] = self._read_blocks(number, number + 1)
            yield from ENTRY.iter_unpack(block)

    def _block(self, number: int) -> bytes:
        if number not in self._cached_blocks:
            self._cache_blocks_around(number)
        offset, size = self._cached_blocks[number]
        self._block_cache.seek(offset)
        return self._block_cache.read(size)

    def _cache_blocks_around(self, number: int) -> None:
        count = min(2 ** (self._read_count // READS_PER_DOUBLING), MAX_BLOCKS_PER_READ)
        self._read_count += 1
        first = number - number % count
        blocks = self._read_blocks(first, min(first + count, len(self._checksums)))
        for block_number, block in enumerate(blocks, first):
            if block_number not in self._cached_blocks:
                offset = self._block_cache.seek(0, os.SEEK_END)
                self._block_cache.write(block)
                self._cached_blocks[block_number] = (offset, len(block))

    def _read_blocks(self, first: int, end: int) -> list[bytes]:
        block_bytes = BLOCK_ENTRIES * ENTRY.size
        end_offset = min(end * block_bytes, self.entry_count * ENTRY.size)
        content = self._folder.read_range(self.path, first * block_bytes, end_offset) or b""
        blocks = [content[start : start + block_bytes] for start in range(0, len(content), block_bytes)]
        if [xxhash.xxh3_64_hexdigest(block) for block in blocks] != self._checksums[first:end]:
            raise UnusableKeyFile(self.path)
        return blocks
