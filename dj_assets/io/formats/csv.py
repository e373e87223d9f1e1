"""CSV and TSV. Every value is a string, so leading zeros and long numbers stay as they are."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from dj_assets.columnar import arrays
from dj_assets.io.formats import csv_kernel as kernel
from dj_assets.io.formats.csv_header import Header, find_header
from dj_assets.io.records import RAW_CHARS, Block, Unreadable, Work, excerpt
from dj_assets.io.source_stream import SourceStream

END = 2**62


def read(opened: SourceStream) -> Iterator[Work]:
    header, span = find_header(opened), opened.span
    start, end = opened.text_start + header.size, END
    if opened.is_cut:
        starts = opened.task.context.memoize(("ranges", span.file), lambda: _range_starts(opened, header, start))
        start, end = starts[span.number : span.number + 2]
        opened.stream.seek(start)
    else:
        opened.stream.read(start)
    yield Work.done(Block(b"", [], 0 if span.number else header.lines))
    yield from map(Work.done, _Converter(opened, header, writes=True).blocks(opened.stream, end - start))


def _range_starts(opened: SourceStream, header: Header, first: int) -> list[int]:
    """A line break may be in quotes, which only a walk from the top can tell."""
    walker, starts, step = _Converter(opened, header, writes=False), [first], opened.source.piece_size
    with opened.span.file.open() as stream:
        for offset in range(step, opened.span.file.entry.size, step):
            stream.seek(starts[-1])
            for _ in walker.blocks(stream, offset - starts[-1]):
                opened.task.compute.stop_if_cancelled()
            starts.append(starts[-1] + walker.done)
    return [*starts, END]


class _Converter:
    def __init__(self, opened: SourceStream, header: Header, writes: bool) -> None:
        self._opened, self._header = opened, header
        keys = [
            ('",' if n else "{") + json.dumps(name, ensure_ascii=False) + ':"' for n, name in enumerate(header.names)
        ]
        self._keys = [key.encode() for key in keys] if writes else []
        written = b"".join(
            key + json.dumps(cell, ensure_ascii=False)[1:-1].encode()
            for key, cell in zip(self._keys, header.cells, strict=False)
        )
        self._again = written[len(b"".join(self._keys[:1])) :] + b'"}'
        """How the header's line would end, if it came again as a row."""
        # JSON repeats the names in each row, so less is read at once.
        self._step = opened.batch_bytes // max(4, len("".join(keys)) // len(keys))
        self.done = 0

    def blocks(self, stream: BinaryIO, size: int) -> Iterator[Block]:
        """Of the records that start within `size` bytes. `done` is then where the next one starts."""
        self.done, data, is_last = 0, b"", False
        while self.done < size and not is_last:
            wanted = max(min(self._step, size - self.done + 4096), len(data))
            data += (more := stream.read(wanted))
            if is_last := len(more) < wanted:
                data += b"" if data.endswith((b"\n", b"\r")) else b"\n"
            cut = len(data) if is_last else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            used, block = self._convert(data, cut, min(cut, size - self.done), is_last)
            self.done, data = self.done + used, data[used:]
            self._opened.check_size(len(data), "a record", "Is a quote left open? If so, mend it or set source.quotes.")
            yield block

    def _convert(self, data: bytes, cut: int, stop: int, is_last: bool) -> tuple[int, Block]:
        keys, width = b"".join(self._keys), len(self._keys)
        most = cut // max(width, 2) + 2
        out = np.empty(width and 6 * cut + most * (len(keys) + 3), np.uint8)  # Unwritten pages take no memory.
        line_of, notes = np.empty(most, np.int64), np.empty((cut // 2 + 1, kernel.NOTE), np.int64)
        header, source = self._header, self._opened.source
        dialect = len(header.names), header.delimiter, source.quotes, source.backslashes, header.is_spaced
        names = np.frombuffer(keys, np.uint8), arrays.starts_of(np.array(list(map(len, self._keys)), np.int64))
        used, lines, size, rows, bad = kernel.convert(
            np.frombuffer(data, np.uint8, cut), stop, is_last, *dialect, *names, out, line_of, notes.ravel()
        )
        block = Block(out[:size].tobytes(), line_of[:rows].copy(), lines)
        block.unreadable = [
            self._fault(line, cells, data[at : at + RAW_CHARS]) for line, at, cells in notes[:bad].tolist()
        ]
        return used, self._without_headers(
            block, line_of[:rows].tolist()
        ) if width > 1 and self._again in block.data else block

    def _fault(self, line: int, cells: int, start: bytes) -> Unreadable:
        raw = excerpt(start.splitlines()[0])
        if cells != kernel.BROKEN:
            return Unreadable(line, f"{cells} cell{'s' * (cells != 1)}, where the header has {len(self._keys)}", raw)
        if re.search(r'\\"[^"]', raw) and not self._opened.source.backslashes:
            raise self._opened.error('it has \\" inside quotes, as Spark writes them. Set source.backslashes: true.')
        return Unreadable(line, "a quote is not closed", raw)

    def _without_headers(self, block: Block, lines: list[int]) -> Block:
        """Files that were joined end to end have one each, perhaps with a BOM."""
        headers = {self._keys[0] + mark + self._again for mark in (b"", codecs.BOM_UTF8)}
        records = dict(zip(lines, block.data.split(b"\n"), strict=False))
        block.line = [line for line, text in records.items() if text not in headers]
        block.unreadable += [Unreadable(n, "the header again", is_fault=False) for n in records.keys() - block.line]
        block.data = b"".join(records[line] + b"\n" for line in block.line)
        return block
