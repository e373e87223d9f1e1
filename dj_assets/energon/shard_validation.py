"""Tests that a stored shard, which is a tar file of samples, agrees with its `.idx` file.

The `.idx` has the byte offset of each sample, and then that of the last sample's end.
"""

import struct
import tarfile

from dj_assets.energon.meta_files import OFFSET_BYTES
from dj_assets.store.records import Blob
from dj_resources.errors import UserError
from dj_resources.storage import Folder

LAST_TWO_OFFSETS = struct.Struct("<2Q")
END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
"""A tar file ends with two blocks of zeros."""


def validate_shard(folder: Folder, shard: Blob, samples: int) -> None:
    """Raise `UserError` if the shard is damaged. Only its two ends are read, so this is cheap in a bucket too."""
    try:
        _read_both_ends(folder, shard, samples)
    except tarfile.TarError as error:
        raise UserError(
            f"{folder.locate(shard.path)} is damaged: {error}. Delete it and its .idx, and run again."
        ) from None


def _read_both_ends(folder: Folder, shard: Blob, samples: int) -> None:
    offsets = folder.read(f"{shard.path}.idx") or b""
    if len(offsets) != OFFSET_BYTES * (samples + 1):
        raise tarfile.ReadError(f"its index does not list {samples:,} samples")
    last_sample_start, last_sample_end = LAST_TWO_OFFSETS.unpack(offsets[-LAST_TWO_OFFSETS.size :])

    with folder.open(shard.path, shard.size) as file:
        for sample_start in (0, last_sample_start):
            file.seek(sample_start)
            # This raises an error unless the block is a tar header with the right checksum.
            tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
        file.seek(last_sample_end)
        # Asking for one block more shows whether anything follows the end.
        if file.read(len(END_OF_TAR) + tarfile.BLOCKSIZE) != END_OF_TAR:
            raise tarfile.ReadError("it does not end where its index says")
