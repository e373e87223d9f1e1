"""An open file as a reader gets it: decompressed, in UTF-8 if it is text, and with its format detected."""

import codecs
import io
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, cast

from dj_assets.io.byte_lines import cut_short_lines
from dj_assets.io.decompression import decompress
from dj_assets.io.detection import (
    CUTTABLE_FORMATS,
    HEAD_BYTES,
    LINE_FORMATS,
    detect_compression,
    detect_encoding,
    detect_format,
    ends_lines_with_cr,
)
from dj_assets.io.memory_limit import MAX_RECORD_BYTES, RECORD_COPIES
from dj_assets.io.options import ReadContext, ReadOptions
from dj_assets.io.source_file import Span
from dj_resources.errors import UserError
from dj_resources.storage.zip_folder import ZipFolder

MAX_COMPRESSION_LAYERS = 2
"""A file that was compressed twice is still read."""
CHUNK_BYTES = 1 << 16
"""How much is read at once. It is small because the rest of a chunk is copied after each member (a separately
compressed part) of a gzip file, and a web crawl's WET file has a member for each page."""

MARK_AS_INVALID = "dj_assets.mark_as_invalid"
"""A codec error handler that gives a lone surrogate. That is not valid UTF-8, so only its own line is rejected."""
codecs.register_error(MARK_AS_INVALID, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


class SourceStream:
    """One open file. Create it with `of_span` or `of_bytes`, and pass it to the reader of its format."""

    content: BinaryIO
    """The file's content from its start, including any UTF-8 byte order mark (BOM)."""
    head: bytes
    """The first bytes of the content, after the BOM."""
    bom_size: int
    """How many bytes the BOM takes, or 0 if there is none."""
    format: str | None
    """The detected format, or None if it cannot be told."""
    byte_range: Span | None = None
    """The part of the file to read, or None to read all of it."""

    def __init__(
        self, raw: BinaryIO, name: str, label: str, size: int, options: ReadOptions, context: ReadContext
    ) -> None:
        """`raw` holds the `size` stored bytes. `name` is the file's path, and `label` its name in errors."""
        self.name = name
        self.label = label
        self.options = options
        self.context = context
        self._stored_size = size
        self._is_converted = False
        """Whether `content` differs from the stored bytes, as after decompression. It then cannot seek."""
        self.content = raw
        self.head = raw.read(HEAD_BYTES)
        raw.seek(0)

        for _ in range(MAX_COMPRESSION_LAYERS):
            if compression := detect_compression(self.head):
                self._replace_content(decompress(_chunks_of(self.content), compression, label, size))
        if encoding := detect_encoding(self.head, options):
            self._replace_content(_convert_to_utf8(_chunks_of(self.content), encoding, label))
        self.format = detect_format(self.head, name, options)
        if self.format in (*LINE_FORMATS, "text") and ends_lines_with_cr(self.head):
            self._replace_content(chunk.replace(b"\r", b"\n") for chunk in _chunks_of(self.content))
        self.bom_size = len(codecs.BOM_UTF8) if self.head.startswith(codecs.BOM_UTF8) else 0
        self.head = self.head[self.bom_size :]

    @classmethod
    def of_span(cls, raw: BinaryIO, span: Span, options: ReadOptions, context: ReadContext) -> "SourceStream":
        """Open a span: a source file, or a byte range of it. `byte_range` stays None if the file cannot be cut."""
        file = span.file
        stream = cls(raw, file.name, file.label, file.entry.size, options, context)
        if isinstance(file.folder, ZipFolder):  # Seeking is slow there, and would skip the comparison of checksums.
            stream._is_converted = True
        if not span.is_whole and not stream._is_converted and stream.format in CUTTABLE_FORMATS:
            stream.byte_range = span
        return stream

    @classmethod
    def of_bytes(cls, name: str, content: bytes, options: ReadOptions) -> "SourceStream":
        """Open a file that is held in memory."""
        return cls(io.BytesIO(content), name, name, len(content), options, ReadContext())

    def _replace_content(self, chunks: Iterator[bytes]) -> None:
        """Make these converted chunks the file's `content`, and take a new `head` from them."""
        start = b""
        while len(start) < HEAD_BYTES and (chunk := next(chunks, b"")):
            start += chunk
        self.head = start[:HEAD_BYTES]
        self.content = io.BufferedReader(_ChunkReader(chain([start], chunks)), CHUNK_BYTES)
        self._is_converted = True

    @property
    def is_first_range(self) -> bool:
        """Whether the part to read starts at the top of the file, where a header would be."""
        return self.byte_range is None or self.byte_range.number == 0

    def error(self, message: str) -> UserError:
        """Return an error that names this file."""
        return UserError(f"{self.label}: {message}")

    def check_record_size(self, size: int, what: str, advice: str) -> None:
        """Raise if one record is too large to hold in memory. `what` names the record in the message."""
        if size > MAX_RECORD_BYTES:
            raise self.error(f"{what} is over {MAX_RECORD_BYTES >> 20} MiB. {advice}")
        self.context.memory_limit.claim(size, RECORD_COPIES, f"{self.label}: {what}")

    def skip_bom(self) -> None:
        self.content.read(self.bom_size)

    def read_document(self) -> bytes:
        """Return all the content, for a format in which a file is one record."""
        self.skip_bom()
        chunks = []
        size = 0
        for chunk in _chunks_of(self.content):
            chunks.append(chunk)
            size += len(chunk)
            self.check_record_size(size, "this document", "For one a line, set source.format: lines.")
        return b"".join(chunks)

    def seekable_content(self) -> BinaryIO:
        """Return the content as a file that can seek. A converted file is copied to a scratch file for that."""
        if not self._is_converted:
            return self.content
        copy = self.context.open_scratch_file()
        shutil.copyfileobj(self.content, copy)
        copy.seek(0)
        return copy

    def line_blocks(self) -> Iterator[bytes]:
        """Yield the lines to read, in blocks of about `batch_bytes`. Each ends with a newline, as parsers expect."""
        advice = "Is it one record a line?"
        remaining = self._seek_to_first_line()
        batch_bytes = self.context.batch_bytes
        unfinished_line: list[bytes | memoryview] = []
        unfinished_size = 0
        while remaining > 0:
            data = self.content.read(min(batch_bytes, remaining))
            if not data:
                break
            remaining -= len(data)
            lines_end = data.rfind(b"\n") + 1
            if lines_end:
                self.check_record_size(unfinished_size + data.find(b"\n"), "a line", advice)
                block = b"".join((*unfinished_line, memoryview(data)[:lines_end]))
                unfinished_line = [data[lines_end:]]
                unfinished_size = len(data) - lines_end
                yield from cut_short_lines(block, batch_bytes)
            else:
                unfinished_line.append(data)
                unfinished_size += len(data)
                self.check_record_size(unfinished_size, "a line", advice)
        if unfinished_size:
            block = b"".join((*unfinished_line, b"\n"))
            unfinished_line.clear()
            yield block

    def _seek_to_first_line(self) -> int:
        """Move to the first line to read, and return the most bytes to read from there."""
        if self._is_converted:
            self.skip_bom()
            return sys.maxsize
        start, end = self.byte_range.line_bounds(self.content) if self.byte_range else (0, self._stored_size)
        return end - self.content.seek(max(start, self.bom_size))


def _chunks_of(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def _convert_to_utf8(chunks: Iterator[bytes], encoding: str, label: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding, MARK_AS_INVALID):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise UserError(f"{label}: this is not {encoding} ({error}). Change source.encoding.") from None


class _ChunkReader(io.RawIOBase):
    """Presents an iterator of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count
