"""CSV and TSV. Every value is a string, so leading zeros and long numbers stay as they are."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from dj_assets.stages.ingest.formats import csv_kernel as kernel
from dj_assets.stages.ingest.formats.csv_header import Header, find_header
from dj_assets.stages.ingest.opening import Opened
from dj_assets.stages.ingest.parsed import RAW_CHARS, Block, Unreadable, Work, excerpt
from dj_assets.store import arrays

GROWTH = 4
"""JSON repeats the names in each row, so less is read at once."""
END = 2**62


def read(opened: Opened) -> Iterator[Work]:
    header, span = find_header(opened), opened.span
    start, end = opened.text_start + header.size, END
    if opened.is_cut:
        starts = opened.job.plan.once(("ranges", span.file), lambda: _range_starts(opened, header, start))
        start, end = starts[span.number : span.number + 2]
        opened.stream.seek(start)
    else:
        opened.stream.read(start)
    yield Work.done(Block(b"", [], 0 if span.number else header.lines))
    yield from map(Work.done, _Converter(opened, header, writes=True).blocks(opened.stream, end - start))


def _range_starts(opened: Opened, header: Header, first: int) -> list[int]:
    """A line break may be in quotes, which only a walk from the top can tell."""
    walker, starts, step = _Converter(opened, header, writes=False), [first], opened.source.piece_size
    with opened.span.file.open() as stream:
        for offset in range(step, opened.span.file.entry.size, step):
            stream.seek(starts[-1])
            for _ in walker.blocks(stream, offset - starts[-1]):
                opened.job.compute.stop_if_cancelled()
            starts.append(starts[-1] + walker.done)
    return [*starts, END]


class _Converter:
    def __init__(self, opened: Opened, header: Header, writes: bool) -> None:
        self._opened, self._header = opened, header
        keys = [
            ('",' if n else "{") + json.dumps(name, ensure_ascii=False) + ':"' for n, name in enumerate(header.names)
        ]
        self._keys = [key.encode() for key in keys] if writes else []
        again = zip(self._keys, header.names, strict=False)
        self._repeated = (
            b"".join(key + json.dumps(name, ensure_ascii=False)[1:-1].encode() for key, name in again) + b'"}'
        )
        self.done = 0

    def blocks(self, stream: BinaryIO, size: int) -> Iterator[Block]:
        """Of the records that start within `size` bytes. `done` is then where the next one starts."""
        self.done, data, is_last = 0, b"", False
        while self.done < size and not is_last:
            wanted = max(min(self._opened.batch_bytes // GROWTH, size - self.done + 4096), len(data))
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
        dialect = self._header.delimiter, self._opened.source.quotes, self._header.is_spaced
        names = np.frombuffer(keys, np.uint8), arrays.starts_of(np.array(list(map(len, self._keys)), np.int64))
        used, lines, size, rows, bad = kernel.convert(
            np.frombuffer(data, np.uint8, cut), stop, is_last, *dialect, *names, out, line_of, notes.ravel()
        )
        block = Block(out[:size].tobytes(), line_of[:rows].copy(), lines)
        for line, start, cells in notes[:bad].tolist():
            reason = f"{cells} cell{'s' * (cells != 1)}, where the header has {width}"
            raw = excerpt(data[start : start + RAW_CHARS].splitlines()[0])
            block.unreadable.append(
                Unreadable(line, "a quote is not closed" if cells == kernel.BROKEN else reason, raw)
            )
        if width > 1 and self._repeated in block.data:  # As in files that were joined end to end.
            records = list(zip(line_of[:rows].tolist(), block.data.split(b"\n"), strict=False))
            block.unreadable += [
                Unreadable(n, "the header again", is_fault=False) for n, text in records if text == self._repeated
            ]
            block.line = [n for n, text in records if text != self._repeated]
            block.data = b"".join(text + b"\n" for _, text in records if text != self._repeated)
        return used, block
