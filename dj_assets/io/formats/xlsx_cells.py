"""Gets the values of a workbook's cells from openpyxl, with what its read-only mode leaves out.

That mode shows no merged cells, and gives a formula that was never calculated as an empty cell. Both are therefore
looked up in the sheet's XML.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any, BinaryIO, NamedTuple

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from dj_assets.io.source_stream import CHUNK_BYTES

UNSAVED_FORMULA = object()
"""The value of a cell that has a formula, but no saved result."""

FORMULA_TAG = re.compile(rb"[<:]f[\s/>]")
MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)""")
CALCULATES_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
ESCAPED = re.compile(r"_x(?!0000)(00[01][0-9A-F]|005F)_|_x(D[89AB][0-9A-F]{2})__x(D[C-F][0-9A-F]{2})_", re.IGNORECASE)
"""Matches a control code such as `_x000D_`, the underscore of a text that looks like one, or a surrogate pair.

Nothing else needs escaping, and some programs write a name such as `tile_x1024_y2048` as it is.
"""
ROW, CELL, FORMULA, VALUE, SHARED_TEXT = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "c", "f", "v", "si"))


class SheetRow(NamedTuple):
    number: int
    """The row's number as Excel shows it, from 1."""
    values: list[Any]


class WorkbookReader(ExcelReader):  # type: ignore[misc]
    """What `openpyxl.load_workbook` uses. The workbook is in `wb`."""

    def __init__(self, file: BinaryIO) -> None:
        # `data_only` gives a formula's result as Excel last saved it.
        super().__init__(file, read_only=True, data_only=True, keep_links=False)
        self.read()
        self._path_by_title = {sheet.name: link.target for sheet, link in self.parser.find_sheets()}
        # XlsxWriter saves 0 as the result of every formula, and asks Excel to calculate them on opening the file.
        self._zero_is_unsaved = bool(CALCULATES_ON_LOAD.search(self.archive.read(self.parser.workbook_part_name)))

    def read_strings(self) -> None:
        """Keep the shared texts escaped. openpyxl unescapes only underscores, which makes the rest ambiguous."""
        part = self.package.find(SHARED_STRINGS)
        if part is None:
            return
        with self.archive.open(part.PartName.removeprefix("/")) as xml:
            for _, element in iterparse(xml):
                if element.tag == SHARED_TEXT:
                    self.shared_strings.append(Text.from_tree(element).content)
                    element.clear()

    def close(self) -> None:
        self.wb.close()

    def rows_of(self, sheet: Any) -> Iterator[SheetRow]:
        """Yield the rows that are not blank, without the empty cells at their ends."""
        sheet.reset_dimensions()  # Some programs state a wrong size, at which openpyxl would stop.
        unsaved_columns = chain(self._unsaved_columns(sheet), repeat([]))
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            values = [_unescape(cell) if isinstance(cell, str) else cell for cell in cells]
            for column in next(unsaved_columns):
                values[column - 1] = UNSAVED_FORMULA
            while values and (values[-1] is None or not str(values[-1]).strip()):
                values.pop()
            if values:
                yield SheetRow(number, values)

    def fill_merged_cells(self, sheet: Any, rows: Iterable[SheetRow]) -> Iterator[SheetRow]:
        """Repeat a merged cell's value down its first column. One that starts above `rows`, as a title does, is not."""
        merges_by_first_row = defaultdict(list)
        for chunk in self._xml_chunks(sheet):
            for reference in MERGED_RANGE.findall(chunk):
                column, first_row, _, last_row = range_boundaries(reference.decode())
                if last_row > first_row:
                    merges_by_first_row[first_row].append((column - 1, last_row))

        latest_merges: dict[int, tuple[int, Any]] = {}  # The last row and the value, by the column's index.
        for row in rows:
            for index, (last_row, value) in latest_merges.items():
                if row.number <= last_row:
                    row.values.extend([None] * (index + 1 - len(row.values)))
                    row.values[index] = value
            for index, last_row in merges_by_first_row.pop(row.number, ()):
                if index < len(row.values):
                    latest_merges[index] = (last_row, row.values[index])
            yield row

    def _xml_chunks(self, sheet: Any) -> Iterator[bytes]:
        """Yield a sheet's XML in chunks that cut no tag in two. Searching those is much faster than parsing."""
        rest = b""
        with self.archive.open(self._path_by_title[sheet.title]) as xml:
            while chunk := xml.read(CHUNK_BYTES):
                whole_tags, bracket, tail = (rest + chunk).rpartition(b"<")
                yield whole_tags
                rest = bracket + tail if bracket else b""

    def _unsaved_columns(self, sheet: Any) -> Iterator[list[int]]:
        """Yield for each row, blank ones too, the columns from 1 that have a formula with no saved result."""
        if not any(map(FORMULA_TAG.search, self._xml_chunks(sheet))):
            return
        last_number = 0
        with self.archive.open(self._path_by_title[sheet.title]) as xml:
            for _, element in iterparse(xml):
                if element.tag == ROW:
                    number = int(float(element.get("r", last_number + 1)))
                    yield from repeat([], number - last_number - 1)
                    yield [column for column, cell in _numbered_cells(element) if self._is_unsaved(cell)]
                    last_number = number
                    element.clear()

    def _is_unsaved(self, cell: Any) -> bool:
        if cell.find(FORMULA) is None:
            return False
        result = cell.findtext(VALUE)
        if cell.get("t") in ("str", "inlineStr"):  # The result is a text, which may well be empty.
            return result is None and cell.get("t") == "str"
        return not result or (result == "0" and self._zero_is_unsaved)


def _numbered_cells(row: Any) -> Iterator[tuple[int, Any]]:
    column = 0
    for cell in row.iter(CELL):
        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
        yield column, cell


def _unescape(text: str) -> str:
    return ESCAPED.sub(lambda match: bytes.fromhex("".join(match.groups(""))).decode("utf-16-be"), text)
