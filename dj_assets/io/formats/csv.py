"""Reads CSV and TSV. Every value is a string, so leading zeros and long numbers stay as they are.

The kernel in `csv_kernel`, a loop that Numba compiles, turns the records into JSON Lines. A large file is cut into byte
*ranges* that are read separately, and a record belongs to the range in which it starts.
"""

import codecs
import json
import re
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO
from weakref import WeakKeyDictionary

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.io.byte_lines import EXCERPT_LENGTH, excerpt
from dj_assets.io.formats import csv_kernel as kernel
from dj_assets.io.formats.csv_header import Header, find_header
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_file import SourceFile, Span
from dj_assets.io.source_stream import SourceStream

END_OF_FILE = sys.maxsize
"""An offset or a size, in bytes, that lies beyond the end of any file."""
MIN_JSON_GROWTH = 4
"""JSON repeats the names in each row, so it is taken to be at least this many times the size of the CSV."""
READ_AHEAD_BYTES = 4096
"""How far to read past the end of a range, in the hope of finishing its last record."""
RECORD_END = b'"}'
"""The JSON that closes a record's last value, and the record."""
BACKSLASHED_QUOTE = re.compile(r'\\"[^"]')
NOTICE_BY_DOUBT = {
    kernel.DOUBTFUL_CELL: NoticeKind.QUOTES_READ_AS_CELL,
    kernel.DOUBTFUL_ROWS: NoticeKind.QUOTES_READ_AS_TEXT,
}

_range_starts_by_file: WeakKeyDictionary[SourceFile, list[int]] = WeakKeyDictionary()
"""What `_range_starts` found, which all ranges of a file share. The read options need not be in the key, because a
`SourceFile` belongs to one listing of one source."""
_range_starts_lock = threading.Lock()


def read(stream: SourceStream) -> Iterator[Work]:
    header = find_header(stream)
    if byte_range := stream.byte_range:
        starts = _range_starts(stream, byte_range, header)
        start, end = starts[byte_range.number : byte_range.number + 2]
        stream.content.seek(start)
        size = end - start
    else:
        stream.content.read(stream.bom_size + header.size)
        size = END_OF_FILE
    # This block has no records. It makes the lines of the first record count from below the header.
    top = Block(b"", [], line_count=header.line_count if stream.is_first_range else 0, has_types=False)
    if header.delimiter == ord(";") and stream.options.table_columns:
        top.notices.append(Notice(0, NoticeKind.SEMICOLONS))
    yield Work.done(top)
    for block in _Converter(stream, header, writes_json=True).convert(stream.content, size):
        yield Work.done(block)


def _range_starts(stream: SourceStream, byte_range: Span, header: Header) -> list[int]:
    """Return the byte offset of the first record of each range of the file, and then END_OF_FILE."""
    file = byte_range.file
    with _range_starts_lock:
        if file not in _range_starts_by_file:
            # All ranges but the last have the same size.
            range_size = byte_range.start // byte_range.number if byte_range.number else byte_range.end
            _range_starts_by_file[file] = _find_range_starts(stream, file, range_size, header)
        return _range_starts_by_file[file]


def _find_range_starts(stream: SourceStream, file: SourceFile, range_size: int, header: Header) -> list[int]:
    """Go through the whole file, because only a pass from the top can tell whether a line break is inside quotes."""
    converter = _Converter(stream, header, writes_json=False)
    starts = [stream.bom_size + header.size]
    with file.open() as content:
        for range_start in range(range_size, file.entry.size, range_size):
            content.seek(starts[-1])
            for _ in converter.convert(content, range_start - starts[-1]):
                stream.context.stop_if_cancelled()
            starts.append(starts[-1] + converter.bytes_converted)
    return [*starts, END_OF_FILE]


class _Converter:
    """Feeds a file to the kernel a chunk at a time. Without `writes_json`, it only finds where records end."""

    def __init__(self, stream: SourceStream, header: Header, writes_json: bool) -> None:
        self._stream = stream
        self._header = header
        prefixes = _value_prefixes(header)
        prefix_chars = sum(map(len, prefixes)) // len(prefixes)
        self._chunk_size = stream.context.batch_bytes // max(MIN_JSON_GROWTH, prefix_chars)
        self._prefixes = [prefix.encode() for prefix in prefixes] if writes_json else []
        self._header_as_record = _header_as_record(header, prefixes)
        self.bytes_converted = 0
        """How many bytes the last call of `convert` used up. The next record starts after them."""

    def convert(self, content: BinaryIO, size: int) -> Iterator[Block]:
        """Yield the records that start within the next `size` bytes."""
        self.bytes_converted = 0
        data = b""
        is_last = False
        while self.bytes_converted < size and not is_last:
            remaining = size - self.bytes_converted
            # Doubling the read for a long record keeps the rescanning linear.
            read_size = max(min(self._chunk_size, remaining + READ_AHEAD_BYTES), len(data))
            chunk = content.read(read_size)
            data += chunk
            is_last = len(chunk) < read_size
            if is_last and not data.endswith((b"\n", b"\r")):
                data += b"\n"
            lines_end = len(data) if is_last else _end_of_last_line(data)
            bytes_read, block = self._convert_lines(data, lines_end, min(lines_end, remaining), is_last)
            self.bytes_converted += bytes_read
            data = data[bytes_read:]
            advice = "Is a quote left open? If so, mend it or set source.quotes."
            self._stream.check_record_size(len(data), "a record", advice)
            yield block

    def _convert_lines(self, data: bytes, lines_end: int, stop: int, is_last: bool) -> tuple[int, Block]:
        """Convert the records in `data[:lines_end]` that start before `stop`. Return the bytes read and a block."""
        header = self._header
        options = self._stream.options
        quotes = options.quotes is not False
        doubts_quotes = options.quotes is None and header.delimiter == kernel.TAB
        prefixes = np.frombuffer(b"".join(self._prefixes), np.uint8)
        prefix_offsets = arrays.offsets_from_lengths(np.array([len(prefix) for prefix in self._prefixes], np.int64))

        # The arrays allow for the worst case. Pages that are never written take no memory.
        max_records = lines_end // max(len(self._prefixes), 2) + 2
        max_output_bytes = kernel.MAX_ESCAPE_BYTES * lines_end + max_records * (len(prefixes) + len(RECORD_END) + 1)
        out = np.empty(max_output_bytes if self._prefixes else 0, np.uint8)
        record_lines = np.empty(max_records, np.int64)
        errors = np.empty((lines_end // 2 + 1, kernel.ERROR_WIDTH), np.int64)
        bytes_read, line_count, bytes_written, record_count, error_count = kernel.convert(
            np.frombuffer(data, np.uint8, lines_end), stop, is_last,
            len(header.names), header.delimiter, quotes, doubts_quotes, options.backslashes, header.is_spaced,
            prefixes, prefix_offsets, out, record_lines, errors.ravel(),
        )  # fmt: skip

        block = Block(out[:bytes_written].tobytes(), record_lines[:record_count].copy(), line_count, has_types=False)
        for line, offset, cell_count in errors[:error_count].tolist():
            if cell_count in NOTICE_BY_DOUBT:
                block.notices.append(Notice(line, NOTICE_BY_DOUBT[cell_count]))
                continue
            first_line = excerpt(data[offset : offset + EXCERPT_LENGTH].splitlines()[0])
            block.unreadable.append(Unreadable(line, self._describe_error(cell_count, first_line), first_line))
        if len(self._prefixes) > 1:
            self._reject_repeated_headers(block)
        return bytes_read, block

    def _describe_error(self, cell_count: int, first_line: str) -> str:
        """Return why a record is rejected, or raise if the cause is an option that the whole file needs."""
        if cell_count != kernel.NOT_CLOSED:
            cells = "1 cell" if cell_count == 1 else f"{cell_count} cells"
            return f"{cells}, where the header has {len(self._header.names)}"
        if BACKSLASHED_QUOTE.search(first_line) and not self._stream.options.backslashes:
            raise self._stream.error('it has \\" inside quotes, as Spark writes them. Set source.backslashes: true.')
        return "a quote is not closed"

    def _reject_repeated_headers(self, block: Block) -> None:
        """Reject the header's copies, perhaps after a BOM, which remain where files were joined end to end."""
        first_prefix = self._prefixes[0]
        header_end = self._header_as_record.removeprefix(first_prefix)
        if header_end not in block.data:
            return
        copies = {self._header_as_record, first_prefix + codecs.BOM_UTF8 + header_end}
        kept_lines = []
        kept_records = []
        for line, record in block.numbered_records():
            if record in copies:
                block.unreadable.append(Unreadable(int(line), "the header again", is_error=False))
            else:
                kept_lines.append(int(line))
                kept_records.append(record + b"\n")
        block.record_lines = kept_lines
        block.data = b"".join(kept_records)


def _value_prefixes(header: Header) -> list[str]:
    """Return the JSON that goes before each value: `{"id":"` for the first, and `","text":"` for a later one."""
    first_key, *later_keys = (json.dumps(name, ensure_ascii=False) for name in header.names)
    return ["{" + first_key + ':"', *(f'",{key}:"' for key in later_keys)]


def _header_as_record(header: Header, prefixes: list[str]) -> bytes:
    """Return the JSON that the kernel would write for the header's own line."""
    values = [json.dumps(cell, ensure_ascii=False)[1:-1] for cell in header.cells]
    return "".join(prefix + value for prefix, value in zip(prefixes, values, strict=False)).encode() + RECORD_END


def _end_of_last_line(data: bytes) -> int:
    """Return the offset after the last line break. A final carriage return does not count: a newline may follow it."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
