"""Finds a CSV file's delimiter and its header, which may be below a title."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dj_assets.plan.sniffing import HEAD, plain_name
from dj_assets.stages.ingest import conversations
from dj_assets.stages.ingest.attaching import media_fields
from dj_assets.stages.ingest.opening import Opened
from dj_assets.stages.ingest.parsed import NOT_UTF8

ROWS_SEARCHED = 30
NO_DELIMITER = -1


class Header(NamedTuple):
    names: Sequence[str]
    delimiter: int
    size: int = 0
    """In bytes, with all that is above it."""
    lines: int = 0
    is_spaced: bool = False
    """Whether a space follows each delimiter."""


class _Row(NamedTuple):
    lines: int
    cells: list[str]
    delimiter: str

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(opened: Opened) -> Header:
    source, lines = opened.source, opened.head.splitlines(keepends=True)
    delimiters = source.delimiter or ("\t,;|" if opened.format == "tsv" else ",;\t|")
    texts = [line.decode(errors="surrogateescape") for line in lines[: 10 * ROWS_SEARCHED]]
    tables = [list(islice(_rows(texts, delimiter), ROWS_SEARCHED)) for delimiter in delimiters]
    if source.header:
        delimiter = max(tables, key=lambda rows: sum(len(row.cells) == len(source.header) for row in rows))[0].delimiter
        return Header(source.header, ord(delimiter) if len(source.header) > 1 else NO_DELIMITER)
    wanted = set(map(plain_name, source.named))
    found = [row for rows in tables for row in _headers(rows, wanted)]
    found = found or [row for rows in tables for row in _headers(rows, conversations.FIELDS) if row.filled > 1]
    if not (rows := [row for rows in tables for row in rows[:5]]):
        return Header(["text"], ord(delimiters[0]))  # Only empty cells.
    # A title can be one word that is also a column's name.
    found = [
        row
        for row in found
        if row.filled > 1 or not any(0 < each.lines - row.lines <= 2 and each.filled > 1 for each in found)
    ]
    best = min(found, key=lambda row: (row.lines, -row.filled)) if found else max(rows, key=lambda row: row.filled)
    if (size := sum(map(len, lines[: best.lines]))) >= HEAD - opened.text_start:
        raise opened.error(f"no header ends within the first {HEAD >> 10} KiB. If there is none, set source.header.")
    if any("\udc80" <= char <= "\udcff" for cell in best.cells for char in cell):
        raise opened.error(f"the header is {NOT_UTF8}.")
    names = _names(best.cells, [*source.named, *media_fields(source), *(source.keep_fields or ())])
    is_one = len(best.cells) == 1 and not source.delimiter
    written = texts[best.lines - 1]
    is_spaced = best.delimiter != "\t" and written.count(f"{best.delimiter} ") >= len(best.cells) - 1 > 0
    return Header(names, NO_DELIMITER if is_one else ord(best.delimiter), size, best.lines, is_spaced)


def _rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    return (row for cells in reader if (row := _Row(reader.line_num, cells, delimiter)).filled)


def _headers(rows: Sequence[_Row], wanted: Collection[str]) -> Iterator[_Row]:
    """The rows that have a wanted name, with nothing above them that is as wide."""
    widest = 0
    for row in rows:
        if widest < max(row.filled, 2) and any(plain_name(cell) in wanted for cell in row.cells):
            yield row
        widest = max(widest, row.filled)


def _names(cells: Sequence[str], wanted: Sequence[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while not names[-1]:
        names.pop()
    unique: list[str] = []
    for number, name in enumerate(spelled_as(names, wanted), 1):
        unique.append(name if name and name not in unique else f"{name or 'column'} {number}")
    return unique


def spelled_as(present: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Columns take the recipe's spelling where only letter case or spaces differ, and no column has it exactly."""
    missing = {plain_name(name): name for name in wanted if name not in present}
    return [name if name in wanted else missing.pop(plain_name(name), name) for name in present]
