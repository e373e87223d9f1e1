"""Reads the files that a recipe names beside its sources: evaluation sets, and lists of words or sites.

They are opened as sources are, so they may have any of the same formats, compressions and byte order marks, and are
never in memory as a whole. Unlike in a source, a record may be any JSON value, and a bad record is an error: a filter
that went on without it would quietly let through what it should catch.

A list's entries can look like anything, so a text file is taken for JSON, a table or HTML mainly by its name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from dj_assets.io.detection import BINARY_FORMATS, FORMAT_BY_ENDING, HTML_START, JSON_FORMATS, ending_of
from dj_assets.io.field_names import match_spelling
from dj_assets.io.format_table import FORMATS, WHOLE_FILE
from dj_assets.io.formats import COLUMNAR_FORMATS, check_is_data_file, looks_like_utf16, reader_of
from dj_assets.io.formats.columnar import read_batches
from dj_assets.io.formats.csv_header import Row
from dj_assets.io.list_files import ListFile
from dj_assets.io.list_json import Items, json_error, json_parts, nest, starts_with_several_values
from dj_assets.io.list_tables import ListTable, table_records
from dj_assets.io.list_text import CHUNK_BYTES, NOT_UTF8_ADVICE, ListText
from dj_assets.io.notices import NoticeKind
from dj_assets.io.options import ReadContext, ReadOptions
from dj_assets.io.records import NOT_UTF8, Block
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError

TABLE_FORMATS = ("csv", "tsv")
JSON_LINES_ENDINGS = (".jsonl", ".ndjson")
TEXT_FORMATS = (*JSON_FORMATS, *TABLE_FORMATS, "text")
TWO_OBJECT_LINES = re.compile(r"(\s*\n)?\{[^\n]*\n(\s*\n)?\{")
"""Matches a text in which the first two lines that are not blank open JSON objects."""
ONE_OBJECT_LINE = re.compile(r"(\s*\n)?\{[^\n]*+\s*")
JSON_LINE_START = re.compile(r'^[ \t]*[\[{"]', re.MULTILINE)


class Record(NamedTuple):
    place: str
    """Where it is, as `file:line`, or as `file[index]` in a JSON array."""
    value: Any
    """A string, or any nesting of lists and dictionaries. A large JSON value comes in parts, with the same place."""


class Lines(NamedTuple):
    """Entries that are written one to a line, with any comments and blank lines."""

    text: str


class ListReader:
    """Reads one file. A line, a row or a JSON string with more than `max_record_size` characters is an error."""

    def __init__(self, file: ListFile, encoding: str | None, max_record_size: int) -> None:
        self._file = file
        self._name = file.name
        self._encoding = encoding
        self._max_record_size = max_record_size

    def records(self, fields: Sequence[str] = ()) -> Iterator[Record]:
        """Yield the records of an evaluation set.

        `fields` are the names of the fields that the caller will read. They help to find a table's header, and a
        column whose name differs from one only in letter case or spaces is renamed to it.
        """
        with self._open(fields) as stream:
            format = _choose_format(stream)
            if format not in TEXT_FORMATS:
                yield from _read_other_format(stream, format)
                return
            text = ListText(stream, self._max_record_size)
            if format in TABLE_FORMATS:
                for line, cells in ListTable(stream, text, format, has_comments=False).records():
                    yield Record(f"{self._name}:{line}", cells)
            elif _is_json_lines(text) or format in JSON_FORMATS:
                yield from self._read_json(text, splits_array=True)
            else:
                for number, entry in text.nonblank_lines():
                    yield Record(f"{self._name}:{number}", entry)

    def entries(self) -> Iterator[Lines | Any]:
        """Yield the content of a list of words or sites: `Lines`, JSON values, or a dictionary for each row.

        Of a document such as a PDF, the lines are the entries.
        """
        with self._open(fields=()) as stream:
            format = _choose_format(stream)
            if format not in TEXT_FORMATS:
                values = (record.value for record in _read_other_format(stream, format))
                yield from values if format in COLUMNAR_FORMATS else _texts_as_lines(values)
                return
            text = ListText(stream, self._max_record_size)
            if format in TABLE_FORMATS:
                table = ListTable(stream, text, format, has_comments=True)
                if table.has_columns:
                    yield from (cells for _, cells in table.records())
                    return
            elif _is_json_lines(text) or (format in JSON_FORMATS and JSON_LINE_START.search(text.start)):
                yield from (record.value for record in self._read_json(text, splits_array=False))
                return
            yield from (Lines(block) for _, block in text.line_blocks())

    @contextmanager
    def _open(self, fields: Sequence[str], format: str | None = None) -> Iterator[SourceStream]:
        options = ReadOptions(format=format, encoding=self._encoding, named=dict.fromkeys(fields, "fields"))
        with ExitStack() as stack:
            context = ReadContext(CHUNK_BYTES, open_scratch_file=lambda: stack.enter_context(TemporaryFile()))
            raw = stack.enter_context(self._file.open())
            stream = SourceStream(raw, self._name, self._name, self._file.size, options, context)
            check_is_data_file(stream)
            if looks_like_utf16(stream):
                raise stream.error("this has NUL bytes. For UTF-16 without a BOM, set encoding: utf-16-le.")
            yield stream

    def _read_json(self, text: ListText, splits_array: bool) -> Iterator[Record]:
        """Yield the records of one JSON document, or of several values. `splits_array` splits a top-level array."""
        name = self._name
        has_several_values = TWO_OBJECT_LINES.match(text.start) or starts_with_several_values(text)
        if ending_of(name) in JSON_LINES_ENDINGS or has_several_values:
            yield from self._read_json_values(text)
            return
        for path, value in json_parts(text):
            if splits_array and not path and isinstance(value, list):
                yield from (Record(f"{name}[{index}]", item) for index, item in enumerate(value))
            elif splits_array and len(path) == 1 and isinstance(path[0], int) and isinstance(value, Items):
                yield from (Record(f"{name}[{index}]", item) for index, item in enumerate(value, path[0]))
            elif splits_array and path and isinstance(path[0], int):
                yield Record(f"{name}[{path[0]}]", nest(path[1:], value))
            else:
                yield Record(name, nest(path, value))

    def _read_json_values(self, text: ListText) -> Iterator[Record]:
        """Yield the records of JSON Lines, or of values over several lines. Detection tells which the file has."""
        with self._open(fields=(), format="jsonl") as stream:
            if stream.format != "jsonl":
                yield from _run_reader(stream, str(stream.format))
                return
        yield from _parse_json_lines(self._name, text.nonblank_lines())


def _choose_format(stream: SourceStream) -> str:
    """Return the format to read a list in. `text` means that each line is an entry, unless it is JSON Lines."""
    detected = stream.format or "text"
    format_by_name = FORMAT_BY_ENDING.get(ending_of(stream.name))
    if detected in BINARY_FORMATS:
        return detected
    if format_by_name and format_by_name not in TEXT_FORMATS:
        return format_by_name
    expects_fields = bool(stream.options.named) or format_by_name in TABLE_FORMATS
    if expects_fields and detected in (*JSON_FORMATS, *TABLE_FORMATS):
        return detected
    if format_by_name in TABLE_FORMATS and HTML_START.match(stream.head.lstrip()):
        raise stream.error("this is a web page, as a failed download leaves. Download it again.")
    return "jsonl" if format_by_name == "jsonl" else "text"


def _is_json_lines(text: ListText) -> bool:
    """Return whether the first two lines open objects. In a `.txt` file, they are taken for text all the same."""
    if ending_of(text.name) == ".txt":
        return False
    if not text.start_is_whole and ONE_OBJECT_LINE.fullmatch(text.start):
        return True  # The second line is too far on to look at, and no entry of a list is as long as the first.
    return TWO_OBJECT_LINES.match(text.start) is not None


def _parse_json_lines(name: str, lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        value_text = line.removeprefix("\ufeff")  # Files that were joined have a BOM each.
        if not value_text.strip():
            continue
        try:
            value = json.loads(value_text)
        except (ValueError, RecursionError) as error:
            raise json_error(name, number, error) from None
        yield Record(f"{name}:{number}", value)


def _read_other_format(stream: SourceStream, format: str) -> Iterator[Record]:
    """Yield the records of any format that is not one of TEXT_FORMATS, each as a dictionary."""
    if format in COLUMNAR_FORMATS:
        return _read_columnar(stream, format)
    if format == "xlsx":
        return (Record(f"{stream.label}:{line}", cells) for line, cells in table_records(stream, _sheet_rows(stream)))
    records = _run_reader(stream, format)
    if FORMATS[format].row == WHOLE_FILE:  # The reader adds the file's path, which is not part of the content.
        return (Record(place, {"text": document["text"]}) for place, document in records)
    return records


def _sheet_rows(stream: SourceStream) -> Iterator[Row]:
    """Yield all of a workbook's rows. Given a header, its reader takes none for one, and numbers the other columns."""
    stream.options = replace(stream.options, header=("column 1",))
    for place, record in _run_reader(stream, "xlsx"):
        cell_by_number = {int(name.removeprefix("column ")): cell for name, cell in record.items()}
        cells = [cell_by_number.get(number, "") for number in range(1, max(cell_by_number) + 1)]
        yield Row(cells, last_line=int(place.rpartition(":")[2]), is_spaced=False, error=None)


def _read_columnar(stream: SourceStream, format: str) -> Iterator[Record]:
    """Yield the rows with their own types. As JSON, dates and bytes would become strings, and so count as entries."""
    row_number = 0
    try:
        for batch in read_batches(stream):
            names = match_spelling(batch.schema.names, stream.options)
            for row in pl.DataFrame(batch.rename_columns(names)).iter_rows(named=True):
                row_number += 1
                yield Record(f"{stream.label}:{row_number}", row)
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        raise stream.error(f"this {format.capitalize()} file cannot be read: {error}") from None


def _run_reader(stream: SourceStream, format: str) -> Iterator[Record]:
    """Yield the records that a format's reader gives, and raise at the first that it rejects."""
    name = stream.label
    first_line = 1
    for work in reader_of(format)(stream):
        block = work.parse()
        assert isinstance(block, Block)
        for notice in block.notices:
            if notice.kind == NoticeKind.SHEET_NOT_READ:
                raise stream.error(f"it has more sheets: {notice.example}. Save each as a file of its own.")
        for record in block.unreadable:
            # Every crawl has responses without a text, such as redirects, and nothing is lost with them.
            if record.is_error or format != "warc":
                reason = NOT_UTF8_ADVICE if record.reason == NOT_UTF8 else f"{record.reason}."
                raise UserError(f"{name}:{first_line + record.line}: {reason}")
        yield from _parse_json_lines(name, _decode_records(name, block, first_line))
        first_line += block.lines_covered()


def _decode_records(name: str, block: Block, first_line: int) -> Iterator[tuple[int, str]]:
    for line, data in block.numbered_records():
        try:
            yield first_line + line, data.decode()
        except UnicodeDecodeError:
            raise UserError(f"{name}:{first_line + line}: {NOT_UTF8_ADVICE}") from None


def _texts_as_lines(records: Iterable[dict[str, Any]]) -> Iterator[Lines | dict[str, Any]]:
    """Read each record's text as lines of entries, and ignore its other fields. A record with no text stays a value."""
    for record in records:
        yield Lines(record["text"]) if isinstance(record.get("text"), str) else record
