"""Decompresses gzip, bzip2, xz and zstd, a chunk at a time.

A compressed file may consist of several members (zstd calls them frames). `bz2.open` and `lzma.open` take a damaged
second member for trailing padding and end there without an error, so this module drives the decompressors itself.
"""

import bz2
import lzma
import os
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from isal import igzip_lib

from dj_resources.errors import UserError

MAX_CHUNK_BYTES = 1 << 20
MAX_EXPANSION = 500
"""A file may unpack to this many times its size."""
ALWAYS_ALLOWED_BYTES = 512 << 20
"""A file of any size may unpack to this many bytes."""
MAX_ZSTD_WINDOW_LOG = 31
"""The base-2 logarithm of zstd's longest window, in bytes. Dumps of whole sites are made with that window, which the
decompressor refuses by default."""


def decompress(chunks: Iterator[bytes], compression: str, label: str, file_size: int) -> Iterator[bytes]:
    """Yield the content of every member of a compressed file. `label` is the file's name in errors."""
    damaged = f"{label}: the {compression} data is cut short or damaged"
    unpacked_size = 0
    pending = _skip_padding(b"", chunks)
    while pending:
        decompressor, library_error = _new_decompressor(compression)
        while not decompressor.eof:
            if decompressor.needs_input and not pending:
                pending = next(chunks, b"")
                if not pending:
                    raise UserError(f"{damaged} (it ends in the middle).")
            try:
                unpacked = decompressor.decompress(pending, MAX_CHUNK_BYTES)
            except library_error as error:
                raise UserError(f"{damaged} ({error}).") from None
            pending = b""
            unpacked_size += len(unpacked)
            check_expansion(label, file_size, unpacked_size)
            if unpacked:
                yield unpacked
        pending = _skip_padding(decompressor.unused_data, chunks)


def check_expansion(label: str, file_size: int, unpacked_size: int) -> None:
    """Raise if a file unpacks to so much that it may be a decompression bomb."""
    if unpacked_size > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file_size):
        raise UserError(
            f"{label}: it unpacks to over {MAX_EXPANSION} times its size. If that is meant, unpack it first."
        )


def check_zip_expansion(label: str, file: BinaryIO) -> None:
    """Like `check_expansion`, for a zip archive. zipfile unpacks no more of a member than the archive lists."""
    with zipfile.ZipFile(file) as archive:
        unpacked_size = sum(member.file_size for member in archive.infolist())
    check_expansion(label, file.seek(0, os.SEEK_END), unpacked_size)


def _skip_padding(pending: bytes, chunks: Iterator[bytes]) -> bytes:
    """Return the first bytes of the next member, after any NUL bytes, or nothing at the end of the file."""
    pending = pending.lstrip(b"\0")
    while not pending and (chunk := next(chunks, b"")):
        pending = chunk.lstrip(b"\0")
    return pending


def _new_decompressor(compression: str) -> tuple[Any, Any]:
    """Return a decompressor for one member, and the exception that it raises for damaged data."""
    if compression == "gzip":
        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if compression == "bzip2":
        return bz2.BZ2Decompressor(), OSError
    if compression == "xz":
        return lzma.LZMADecompressor(), lzma.LZMAError
    return _new_zstd_decompressor()


def _new_zstd_decompressor() -> tuple[Any, type[Exception]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: MAX_ZSTD_WINDOW_LOG}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError
