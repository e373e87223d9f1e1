"""Reads Excel workbooks with openpyxl, a row at a time. A sheet's header is found as a CSV file's is.

A record's line is its row in the sheet. If several sheets are read, the count goes on from one to the next.
"""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.utils.escape import unescape

from dj_assets.io.decompression import check_zip_expansion
from dj_assets.io.formats.csv_header import SAMPLE_ROWS, Row, choose_header_row, column_names, wanted_names_of
from dj_assets.io.memory_limit import WORKBOOK_COPIES
from dj_assets.io.notices import Notice, NoticeKind
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import Block, Work
from dj_assets.io.source_stream import CHUNK_BYTES, SourceStream
from dj_assets.settings import quoted, unknown_name_message

DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ParseError, SyntaxError, KeyError, IndexError, ValueError)
ROWS_PER_BLOCK = 1024
ROW_BYTES = 100
"""What a row counts as, for the limit on a workbook's size."""
SHEET_PATH = re.compile(r"xl/worksheets/[^/]+\.xml")

# openpyxl warns of styles and other parts of a workbook that it would lose on saving, which is never done here.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")


class _SheetRow(NamedTuple):
    number: int
    """The row's number as Excel shows it, from 1."""
    values: list[Any]


def read(stream: SourceStream) -> Iterator[Work]:
    file = stream.seekable_content()
    try:
        check_zip_expansion(stream.label, file)
        _claim_memory(stream, file)
        # `data_only` gives a formula's result as Excel last saved it.
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook:
            sheets, unread_names = _choose_sheets(stream, workbook)
            if unread_names:
                notice = Notice(0, NoticeKind.SHEET_NOT_READ, example=quoted(unread_names))
                yield Work.done(Block(b"", [], line_count=0, notices=[notice]))
            for sheet in sheets:
                yield from map(Work.done, _read_sheet(sheet, stream))
    except DAMAGE_ERRORS as error:
        raise stream.error(f"the workbook is cut short or damaged ({type(error).__name__}: {error}).") from None


def _claim_memory(stream: SourceStream, file: BinaryIO) -> None:
    """Make room for what openpyxl keeps: the texts that the sheets share, and a little for each row."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        text_bytes = sum(member.file_size for member in members if member.filename.endswith("/sharedStrings.xml"))
        row_counts = [_count_rows(archive, member) for member in members if SHEET_PATH.fullmatch(member.filename)]
    size = text_bytes + ROW_BYTES * max(row_counts, default=0)
    what = f"{stream.label}: its text, with {ROW_BYTES} bytes for each row,"
    limit = stream.context.memory_limit
    limit.check(size, WORKBOOK_COPIES, what, "save it as CSV")
    limit.reserve(size * WORKBOOK_COPIES)


def _count_rows(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> int:
    """Return about how many rows a sheet has, without parsing it. The size that it states may be wrong."""
    with archive.open(sheet) as xml:
        return sum(chunk.count(b"<row") + chunk.count(b":row ") for chunk in iter(partial(xml.read, CHUNK_BYTES), b""))


def _choose_sheets(stream: SourceStream, workbook: Any) -> tuple[list[Any], list[str]]:
    """Return the sheets to read, and the names of any others with rows that the user has not chosen to leave out."""
    sheet_by_name = {sheet.title: sheet for sheet in workbook.worksheets}
    for name in stream.options.sheets:
        if name not in sheet_by_name:
            raise stream.error(f"{unknown_name_message('sheet', name, sheet_by_name)} Change source.sheets.")
    if stream.options.sheets:
        return [sheet_by_name[name] for name in stream.options.sheets], []

    wanted_names = wanted_names_of(stream.options)
    filled = []
    with_wanted_names = []
    for sheet in sorted(workbook.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
        if top_rows := list(islice(_rows_of(sheet), SAMPLE_ROWS)):
            filled.append(sheet)
            if _header_of(top_rows, stream.options).has_any_name(wanted_names):
                with_wanted_names.append(sheet)
    chosen = (with_wanted_names or filled)[:1]
    return chosen, [sheet.title for sheet in filled if sheet not in chosen]


def _rows_of(sheet: Any) -> Iterator[_SheetRow]:
    """Yield the rows that are not blank, without the empty cells at their ends."""
    sheet.reset_dimensions()  # Some programs state a wrong size, at which openpyxl would stop.
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        values = list(cells)
        while values and not _as_text(values[-1]).strip():
            values.pop()
        if values:
            yield _SheetRow(number, values)


def _header_of(top_rows: list[_SheetRow], options: ReadOptions) -> Row:
    width = max(len(row.values) for row in top_rows)
    rows = []
    for number, values in top_rows:
        cells = [*map(_as_text, values), *[""] * (width - len(values))]
        rows.append(Row(cells, last_line=number, is_spaced=False, error=None))
    return choose_header_row(rows, wanted_names_of(options))


def _read_sheet(sheet: Any, stream: SourceStream) -> Iterator[Block]:
    options = stream.options
    rows = _rows_of(sheet)
    top_rows = list(islice(rows, SAMPLE_ROWS))
    if not top_rows:
        return
    names = list(options.header)
    empty_record = dict.fromkeys(names, "")
    if not names:
        header = _header_of(top_rows, options)
        names = column_names(header, options)
        # A column without a heading, such as one to the left of the table, is left out where it is empty.
        empty_record = {name: "" for name, cell in zip(names, header.cells, strict=False) if cell.strip()}
        top_rows = [row for row in top_rows if row.number > header.last_line]

    rows_covered = 0
    records = []
    size = 0
    for row in chain(top_rows, rows):
        records.append((row.number - 1, empty_record | _to_record(row.values, names, options)))
        size += sum(len(value) for value in row.values if isinstance(value, str))
        rows_covered = row.number
        if len(records) == ROWS_PER_BLOCK or size >= stream.context.batch_bytes:
            yield Block.of(records)
            records = []
            size = 0
    last_block = Block.of(records)
    last_block.line_count = rows_covered  # The lines of the next sheet start after these.
    yield last_block


def _to_record(values: list[Any], names: list[str], options: ReadOptions) -> dict[str, Any]:
    """Return a row's filled cells as strings, like a CSV file's. Only a table's numbers stay numbers."""
    record = {}
    for index, value in enumerate(values):
        name = names[index] if index < len(names) else f"column {index + 1}"
        if value is not None:
            is_table_number = name in options.table_columns and isinstance(value, int | float)
            record[name] = value if is_table_number else _as_text(value)
    return record


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return str(unescape(value))  # Excel writes a carriage return as `_x000D_`.
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time.min:
        return value.date().isoformat()  # Excel has a date as its midnight.
    return str(value)
