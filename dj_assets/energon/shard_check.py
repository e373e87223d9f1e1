"""Checks that a stored shard agrees with its offsets. It reads three blocks, so it is cheap in a bucket too."""

import struct
import tarfile

from dj_assets.store.records import Blob
from dj_resources.errors import UserError
from dj_resources.storage import Folder


def check_shard(folder: Folder, shard: Blob, samples: int) -> None:
    offsets = folder.read(f"{shard.path}.idx") or b""
    try:
        if len(offsets) != 8 * (samples + 1):
            raise tarfile.ReadError(f"its index does not list {samples:,} samples")
        last, end = struct.unpack("<2Q", offsets[-16:])
        with folder.open(shard.path) as file:
            for start in (0, last):
                file.seek(start)
                tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
            file.seek(end)
            if file.read(3 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it does not end where its index says")
    except tarfile.TarError as error:
        raise UserError(
            f"{folder.locate(shard.path)} is damaged: {error}. Delete it and its .idx, and run again."
        ) from None
