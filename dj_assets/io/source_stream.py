"""A span of a file as a reader gets it: unpacked, and in UTF-8 if it is text."""

import codecs
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from dj_assets.engine.task import TaskContext
from dj_assets.io.decompression import as_stream, as_utf8, decompressed
from dj_assets.io.detection import BY_LINES, CUT, HEAD, compression_of, encoding_of, ends_lines_with_cr, format_of
from dj_assets.io.source_file import Span
from dj_assets.recipe import SourceConfig
from dj_resources.errors import UserError

MAX_RECORD = 256 << 20
MAX_LAYERS = 2
PACKED_CHUNK = 1 << 16
"""Small, because the rest of a chunk is copied after each member, and a WET file has a member for each page."""


class SourceStream:
    def __init__(self, task: TaskContext, span: Span, source: SourceConfig, raw: BinaryIO) -> None:
        self.task, self.span, self.source, self.label = task, span, source, span.file.label
        self.batch_bytes = task.compute.batch_bytes
        self.stream, self.is_plain = raw, True
        self.head = raw.read(HEAD)
        """The start of the file, wherever the span is."""
        raw.seek(0)
        for _ in range(MAX_LAYERS):
            if compression := compression_of(self.head):
                self._unwrap(
                    partial(decompressed, compression=compression, label=self.label, size=span.file.entry.size)
                )
        if encoding := encoding_of(self.head, source):
            self._unwrap(partial(as_utf8, encoding=encoding, label=self.label))
        self.format = format_of(self.head, span.file.name, source)
        if self.format in (*BY_LINES, "text") and ends_lines_with_cr(self.head):
            self._unwrap(lambda chunks: (chunk.replace(b"\r", b"\n") for chunk in chunks))
        self.is_cut = self.is_plain and self.format in CUT and not span.is_whole
        """If not, the file's first range takes it all."""
        self.text_start = len(codecs.BOM_UTF8) * self.head.startswith(codecs.BOM_UTF8)
        self.head = self.head[self.text_start :]

    def _unwrap(self, convert: Callable[[Iterator[bytes]], Iterator[bytes]]) -> None:
        chunks, read = convert(iter(partial(self.stream.read, PACKED_CHUNK), b"")), b""
        while len(read) < HEAD and (chunk := next(chunks, b"")):
            read += chunk
        self.head, self.stream, self.is_plain = read[:HEAD], as_stream(chain([read], chunks)), False

    def error(self, message: str) -> UserError:
        return UserError(f"{self.label}: {message}")

    def check_size(self, size: int, what: str, advice: str) -> None:
        if size > MAX_RECORD:
            raise self.error(f"{what} is over {MAX_RECORD >> 20} MiB. {advice}")

    def whole(self) -> bytes:
        """For a file that is one document."""
        parts, size = [], 0
        self.stream.read(self.text_start)
        while part := self.stream.read(HEAD):
            parts.append(part)
            self.check_size(size := size + len(part), "this document", "For one a line, set source.format: lines.")
        return b"".join(parts)

    def seekable(self) -> BinaryIO:
        if self.is_plain:
            return self.stream
        copy = self.task.enter_context(self.task.draft().open("w+b"))
        shutil.copyfileobj(self.stream, copy)
        copy.seek(0)
        return copy

    def blocks(self) -> Iterator[bytes]:
        """The span's lines. Each block ends with a newline, which the parsers rely on to stop."""
        left, rest = 2**63, b""
        if self.is_plain:
            start, end = self.span.line_bounds(self.stream)
            left = end - self.stream.seek(max(start, self.text_start))
        else:
            self.stream.read(self.text_start)
        while left > 0 and (data := self.stream.read(min(max(self.batch_bytes, len(rest)), left))):
            left -= len(data)
            if cut := data.rfind(b"\n") + 1:
                self.check_size(len(rest) + data.find(b"\n"), "a line", "Is it one record a line?")
                yield b"".join((rest, memoryview(data)[:cut]))
                rest = data[cut:]
            else:
                self.check_size(len(rest := rest + data), "a line", "Is it one record a line?")
        if rest:
            yield rest + b"\n"
