"""Writes Megatron's indexed dataset: all tokens end to end in a `.bin` file, and where each document is in an `.idx`.

After its header, the `.idx` has three arrays: the length of each sequence in tokens, the offset of each sequence in
bytes, and the document boundaries. The boundaries are the index of each document's first sequence, and then the count
of all sequences. Here every document is one sequence, so they are simply 0, 1, 2 and so on.
"""

import shutil
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dj_assets.columnar.arrays import NumpyArray
from dj_assets.store.records import Blob
from dj_resources.storage import Folder

TYPE_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}
"""The types that Megatron can store tokens as, each with the number that stands for it in the header."""
INDEX_HEADER = struct.Struct("<9sQBQQ")
"""The format's name and version, the tokens' type, the count of sequences, and the count of document boundaries."""
INDEX_MAGIC = b"MMIDIDX\0\0"
INDEX_VERSION = 1
LENGTH_DTYPE = np.dtype("<i4")
COPY_BUFFER_BYTES = 4 << 20
BOUNDARIES_PER_WRITE = 1 << 20
"""How many document boundaries are held in memory at a time."""


def write_tokens(path: Path, store: Folder, token_blobs: Sequence[Blob]) -> None:
    """Write the `.bin` file at `path` from blobs, the files in `store` that each hold some documents' tokens."""
    with path.open("wb") as file:
        for blob in token_blobs:
            with store.open(blob.path) as tokens:
                shutil.copyfileobj(tokens, file, COPY_BUFFER_BYTES)


def write_token_index(path: Path, store: Folder, length_blobs: Sequence[Blob], token_dtype: str) -> None:
    """Write the `.idx` file at `path` from blobs that each hold some documents' lengths, as `LENGTH_DTYPE`."""

    def read_lengths() -> Iterator[NumpyArray]:
        for blob in length_blobs:
            with store.open(blob.path, blob.size) as lengths:
                yield np.frombuffer(lengths.read(), LENGTH_DTYPE)

    total_bytes = sum(blob.size for blob in length_blobs)
    documents = total_bytes // LENGTH_DTYPE.itemsize
    boundaries = documents + 1  # One more marks the end of the last document.
    with path.open("wb") as file:
        file.write(INDEX_HEADER.pack(INDEX_MAGIC, INDEX_VERSION, TYPE_CODES[token_dtype], documents, boundaries))
        file.writelines(lengths.tobytes() for lengths in read_lengths())

        tokens_so_far = 0
        for lengths in read_lengths():
            ends = tokens_so_far + np.cumsum(lengths, dtype="<i8")
            byte_offsets = (ends - lengths) * np.dtype(token_dtype).itemsize
            file.write(byte_offsets.tobytes())
            tokens_so_far = int(ends[-1])

        for start in range(0, boundaries, BOUNDARIES_PER_WRITE):
            end = min(start + BOUNDARIES_PER_WRITE, boundaries)
            file.write(np.arange(start, end, dtype="<i8").tobytes())
