"""Megatron's indexed dataset: all tokens end to end in a `.bin`, and where each document is in an `.idx`."""

import shutil
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dj_assets.columnar.arrays import Array
from dj_assets.store.records import Blob
from dj_resources.storage import Folder

TYPE_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def join(folder: Folder, tokens: Sequence[Blob], lengths: Sequence[Blob], dtype: str, data: Path, index: Path) -> None:
    """Joins the pieces' tokens and their int32 lengths. Each document is one sequence."""

    def each_lengths() -> Iterator[Array]:
        return (np.frombuffer(folder.read(blob.path) or b"", "<i4") for blob in lengths)

    with data.open("wb") as file:
        for blob in tokens:
            with folder.open(blob.path) as part:
                shutil.copyfileobj(part, file, 1 << 22)
    count = sum(blob.size for blob in lengths) // 4
    with index.open("wb") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, TYPE_CODES[dtype], count, count + 1))
        file.writelines(sizes.tobytes() for sizes in each_lengths())
        before = 0
        for sizes in each_lengths():
            ends = before + np.cumsum(sizes, dtype="<i8")
            file.write(((ends - sizes) * np.dtype(dtype).itemsize).tobytes())
            before = int(ends[-1])
        for start in range(0, count + 1, 1 << 20):
            file.write(np.arange(start, min(start + (1 << 20), count + 1), dtype="<i8").tobytes())
