"""Undoes compression and encodings, a chunk at a time."""

import bz2
import codecs
import io
import lzma
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from isal import igzip_lib

from dj_resources.errors import UserError

CHUNK = 1 << 20
MAX_RATIO, FREE_BYTES = 500, 512 << 20
"""A file may unpack to this many times its size, or to this many bytes."""


def _zstd() -> tuple[Any, type[Exception]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Dumps of whole sites are made with the longest window, which the decoder refuses by default.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), zstd.ZstdError


DECODERS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "gzip": lambda: (igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), igzip_lib.IsalError),
    "bzip2": lambda: (bz2.BZ2Decompressor(), OSError),
    "xz": lambda: (lzma.LZMADecompressor(), lzma.LZMAError),
    "zstd": _zstd,
}


def decompressed(chunks: Iterator[bytes], compression: str, label: str, size: int) -> Iterator[bytes]:
    """Every member or frame. The libraries' own files would take a damaged second one for padding, and end there."""
    damaged, total, data = f"{label}: the {compression} data is cut short or damaged", 0, b""
    while data or (data := next(chunks, b"")):
        if not (data := data.lstrip(b"\0")):
            continue
        decoder, failure = DECODERS[compression]()
        while not decoder.eof:
            if decoder.needs_input and not (data := data or next(chunks, b"")):
                raise UserError(f"{damaged} (it ends in the middle).")
            try:
                unpacked, data = decoder.decompress(data, CHUNK), b""
            except failure as error:
                raise UserError(f"{damaged} ({error}).") from None
            check_expansion(label, size, total := total + len(unpacked))
            if unpacked:
                yield unpacked
        data = decoder.unused_data


def check_expansion(label: str, size: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * size):
        raise UserError(f"{label}: it unpacks to over {MAX_RATIO} times its size. If that is meant, unpack it first.")


def as_utf8(chunks: Iterator[bytes], encoding: str, label: str) -> Iterator[bytes]:
    """What the encoding cannot read comes out as a byte that is not UTF-8, so that only its line is set aside."""
    decoder = codecs.getincrementaldecoder(encoding)("dj_assets.mark")
    try:
        for chunk in chunks:
            if text := decoder.decode(chunk):
                yield text.encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError as error:
        raise UserError(f"{label}: this is not {encoding} ({error}). Change source.encoding.") from None


codecs.register_error("dj_assets.mark", lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_stream(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Chunks(filter(None, chunks)), 1 << 16)
