"""Gets the rows out of Arrow's IPC files, also called Feather, and its IPC streams.

Arrow reads and decompresses a record batch whole, and a writer may put all its rows in one. So the size of each batch
is checked against `compute.memory` before Arrow gets it.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from dj_assets.columnar.rebatch import join_small
from dj_assets.io.memory_limit import ARROW_BATCH_COPIES
from dj_assets.io.source_stream import SourceStream
from dj_assets.store.tables import READ_OPTIONS

FILE_MAGIC = b"ARROW1"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
LZ4_MAGIC = 0x184D2204
ZSTD_MAGIC = 0xFD2FB528
MAX_BUFFER_BYTES = 1 << 40


def read_ipc(stream: SourceStream) -> Iterator[pa.RecordBatch]:
    """Yield the rows of an IPC file, of an IPC stream, or of several streams that were joined.

    By itself, Arrow would stop without an error where a writer was killed, and at the end of the first stream.
    """
    file = _SizeCheckingFile(stream, stream.seekable_content())
    batch_bytes = stream.context.batch_bytes
    if stream.head.startswith(FILE_MAGIC):
        reader = pa.ipc.open_file(file, options=READ_OPTIONS)
        yield from join_small(map(reader.get_batch, range(reader.num_record_batches)), batch_bytes)
        return
    file.seek(-len(END_OF_STREAM), os.SEEK_END)
    if file.read(len(END_OF_STREAM)) != END_OF_STREAM:
        raise stream.error("the file is cut short: its Arrow stream has no end marker. Was its writer closed?")
    file.seek(0)
    while file.tell() < file.size:
        yield from join_small(pa.ipc.open_stream(file, options=READ_OPTIONS), batch_bytes)


class _SizeCheckingFile:
    """A file that refuses to hand out a batch that is too large. Arrow asks for each batch in a single read."""

    closed = False  # Arrow reads this attribute of any file.

    def __init__(self, stream: SourceStream, file: BinaryIO) -> None:
        self._stream = stream
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        self.seek = file.seek
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        size = min(size, max(self.size - self.tell(), 0))  # A damaged file may state any size.
        self._claim(size)
        data = self._file.read(size)
        self._claim(_unpacked_size(data))
        return data

    def _claim(self, size: int) -> None:
        what = f"{self._stream.label}: a record batch"
        self._stream.context.memory_limit.claim(size, ARROW_BATCH_COPIES, what, "write the file in smaller batches")


def _unpacked_size(batch: bytes) -> int:
    """Return what the compressed buffers in a stored batch unpack to, which PyArrow does not tell in advance.

    Each starts at a multiple of 8 bytes with its unpacked length, and goes on with its codec's magic number.
    """
    words = np.frombuffer(batch, "<u8", len(batch) // 8)
    next_numbers = words[1:].view("<u4")[::2]
    lengths = words[:-1][(next_numbers == LZ4_MAGIC) | (next_numbers == ZSTD_MAGIC)]
    return int(lengths[lengths < MAX_BUFFER_BYTES].sum())  # Other bytes may look like a magic number by chance.
