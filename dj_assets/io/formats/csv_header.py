"""Finds a CSV file's delimiter, by which one gives rows of one width, and its header, which may be below a title."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dj_assets.io.detection import HEAD, plain_name, spelled_as
from dj_assets.io.records import NOT_UTF8
from dj_assets.io.source_stream import SourceStream
from dj_assets.stages.ingest import conversations

ROWS_SEARCHED = 30
NO_DELIMITER = -1


class Header(NamedTuple):
    names: Sequence[str]
    delimiter: int
    cells: Sequence[str] = ()
    """As they are written."""
    size: int = 0
    """In bytes, with all that is above it."""
    lines: int = 0
    is_spaced: bool = False
    """Whether a space follows each delimiter."""


class _Row(NamedTuple):
    lines: int
    cells: list[str]
    is_spaced: bool

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def names_any(self, wanted: Collection[str]) -> bool:
        return any(plain_name(cell) in wanted for cell in self.cells)

    def may_be_title_of(self, header: "_Row") -> bool:
        is_narrower = self.filled <= max(1, header.filled // 2) or len(self.cells) != len(header.cells)
        return is_narrower or (self.is_spaced and not header.is_spaced)


def find_header(opened: SourceStream) -> Header:
    source, lines = opened.source, opened.head.splitlines(keepends=True)
    wanted = {*map(plain_name, source.named), *(() if source.text or source.columns else conversations.FIELDS)}
    texts = [line.decode(errors="surrogateescape") for line in lines]
    delimiters = source.delimiter or ("\t,;|" if opened.format == "tsv" else ",;\t|")
    tables = {each: list(islice(_rows(opened, texts, each), ROWS_SEARCHED)) for each in delimiters}
    delimiter = max(delimiters, key=lambda each: _fit(tables[each], wanted))
    if source.header or not (rows := tables[delimiter]):
        names = source.header or ["text"]
        return Header(names, ord(delimiter) if len(names) > 1 or not source.header else NO_DELIMITER, names)
    best = _header_among(rows, wanted)
    if (size := sum(map(len, lines[: best.lines]))) >= HEAD - opened.text_start:
        raise opened.error(f"no header ends within the first {HEAD >> 10} KiB. If there is none, set source.header.")
    if any("\udc80" <= char <= "\udcff" for cell in best.cells for char in cell):
        raise opened.error(f"the header is {NOT_UTF8}.")
    names = _names(spelled_as([cell.strip() for cell in best.cells], source))
    is_one = len(best.cells) == 1 and not source.delimiter
    return Header(names, NO_DELIMITER if is_one else ord(delimiter), best.cells, size, best.lines, best.is_spaced)


def _rows(opened: SourceStream, lines: list[str], delimiter: str) -> Iterator[_Row]:
    """As the kernel reads them: a quote that does not close properly costs only its own line."""
    done, escape = 0, "\\" if opened.source.backslashes else None
    while done < len(lines):
        rest = (lines[n] for n in range(done, len(lines)))
        reader = csv.reader(
            rest, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True, escapechar=escape
        )
        try:
            cells = next(reader) if opened.source.quotes else lines[done].rstrip("\r\n").split(delimiter)
            count = max(reader.line_num, 1)
        except csv.Error:
            if done and done + reader.line_num == len(lines) and len(opened.head) >= HEAD - opened.text_start:
                return  # It may close past the head.
            cells, count = [cell.strip().strip('"') for cell in lines[done].split(delimiter)], 1
        is_spaced = delimiter != "\t" and lines[done].count(f"{delimiter} ") >= len(cells) - 1 > 0
        if (row := _Row(done := done + count, cells, is_spaced)).filled:
            yield row


def _fit(rows: Sequence[_Row], wanted: Collection[str]) -> tuple[bool, float, bool, int]:
    [(width, count)] = Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1) or [(1, 0)]
    named = [row.names_any(wanted) and len(row.cells) > 1 for row in rows]
    return any(named[:1]), count / max(len(rows), 1), any(named), width


def _header_among(rows: Sequence[_Row], wanted: Collection[str]) -> _Row:
    """Where no row has a wanted name, the likeliest, so that the message can say which names it has."""
    named = [
        row for n, row in enumerate(rows) if row.names_any(wanted) and all(r.may_be_title_of(row) for r in rows[:n])
    ]
    if named and named[0].filled == 1:  # A title can be one word that is also a column's name.
        below = (row for row in named[1:] if row.lines - named[0].lines <= 2 and row.filled > 1 and not row.is_spaced)
        return next(below, named[0])
    return named[0] if named else max(rows[:5], key=lambda row: (len(row.cells), row.filled > 1))


def _names(names: list[str]) -> list[str]:
    while not names[-1]:
        names.pop()
    unique: list[str] = []
    for number, name in enumerate(names, 1):
        unique.append(name if name and name not in unique else f"{name or 'column'} {number}")
    return unique
