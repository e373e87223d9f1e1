"""Reads the small files that a recipe names beside its sources: evaluation sets, and lists of words or sites.

They are opened as sources are, so they may have any of the same formats, compressions and byte order marks. Unlike a
source, such a file is held in memory, its records may be any JSON value, and a bad record is an error: a filter that
went on without it would quietly let through what it should catch.

A list's entries can look like anything, so a text file is taken for JSON, a table or HTML mainly by its name.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from dj_assets.io.detection import BINARY_FORMATS, FORMAT_BY_ENDING, HTML_START, JSON_FORMATS, ending_of
from dj_assets.io.field_names import match_spelling
from dj_assets.io.format_table import FORMATS, WHOLE_FILE
from dj_assets.io.formats import COLUMNAR_FORMATS, check_is_data_file, looks_like_utf16, reader_of
from dj_assets.io.formats.columnar import read_batches
from dj_assets.io.list_tables import is_table, split_table, table_records
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import NOT_UTF8, Block
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError

TABLE_FORMATS = ("csv", "tsv")
JSON_LINES_ENDINGS = (".jsonl", ".ndjson")
TEXT_FORMATS = (*JSON_FORMATS, *TABLE_FORMATS, "text")
TWO_OBJECT_LINES = re.compile(r"(\s*\n)?\{[^\n]*\n(\s*\n)?\{")
"""Matches a text in which the first two lines that are not blank open JSON objects."""
JSON_LINE_START = re.compile(r'^[ \t]*[\[{"]', re.MULTILINE)
NOT_UTF8_ADVICE = "this is not UTF-8. Save the file as UTF-8."


class Record(NamedTuple):
    place: str
    """Where it is, as `file:line`, or as `file[index]` in a JSON array."""
    value: Any
    """A string, or any nesting of lists and dictionaries."""


class ListContent(NamedTuple):
    text: str
    """The entries that are written one to a line, with any comments and blank lines."""
    values: list[Any]
    """The entries that are in a structure: a JSON file's value, or a dictionary for each row."""


def read_records(name: str, content: bytes, fields: Sequence[str] = ()) -> list[Record]:
    """Return the records of an evaluation set, given its file's name and content.

    `fields` are the names of the fields that the caller will read. They help to find a table's header, and a column
    whose name differs from one only in letter case or spaces is renamed to it.
    """
    stream = _open(name, content, fields)
    format = _choose_format(stream)
    if format not in TEXT_FORMATS:
        return _read_other_format(stream, format)
    text = _read_text(stream)
    if format in TABLE_FORMATS:
        rows = split_table(stream, text, format)
        return [Record(f"{name}:{line}", cells) for line, cells in table_records(stream, rows)]
    if _is_json_lines(name, text) or format in JSON_FORMATS:
        return _read_json(name, content, text, splits_array=True)
    return [Record(f"{name}:{number}", line) for number, line in _nonblank_lines(text)]


def read_list(name: str, content: bytes) -> ListContent:
    """Return the content of a list of words or sites. Of a document such as a PDF, the lines are the entries."""
    stream = _open(name, content, fields=())
    format = _choose_format(stream)
    if format not in TEXT_FORMATS:
        values = [record.value for record in _read_other_format(stream, format)]
        return ListContent("", values) if format in COLUMNAR_FORMATS else _split_off_texts(values)
    text = _read_text(stream)
    if format in TABLE_FORMATS:
        rows = [row for row in split_table(stream, text, format) if not row.cells[0].startswith("#")]
        if is_table(rows):
            return ListContent("", [cells for _, cells in table_records(stream, rows)])
    elif _is_json_lines(name, text) or (format in JSON_FORMATS and JSON_LINE_START.search(text)):
        return ListContent("", [record.value for record in _read_json(name, content, text, splits_array=False)])
    return ListContent(text, [])


def _open(name: str, content: bytes, fields: Sequence[str]) -> SourceStream:
    stream = SourceStream.of_bytes(name, content, ReadOptions(named=dict.fromkeys(fields, "fields")))
    check_is_data_file(stream)
    if looks_like_utf16(stream):
        raise stream.error("this has NUL bytes, as UTF-16 without a BOM has. Save the file as UTF-8.")
    return stream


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


def _read_text(stream: SourceStream) -> str:
    stream.skip_bom()
    data = stream.content.read()
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{stream.label}:{line}: {NOT_UTF8_ADVICE}") from None


def _nonblank_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines with their numbers, counted from 1."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _is_json_lines(name: str, text: str) -> bool:
    """Return whether the first two lines open objects. In a `.txt` file, they are taken for text all the same."""
    return ending_of(name) != ".txt" and TWO_OBJECT_LINES.match(text) is not None


def _read_json(name: str, content: bytes, text: str, splits_array: bool) -> list[Record]:
    """Return the records of one JSON document, or of several values. `splits_array` splits a top-level array."""
    if ending_of(name) in JSON_LINES_ENDINGS or TWO_OBJECT_LINES.match(text):
        return _read_json_values(name, content)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data":
            return _read_json_values(name, content)
        raise _json_error(name, 1, error) from None
    if splits_array and isinstance(document, list):
        return [Record(f"{name}[{index}]", item) for index, item in enumerate(document)]
    return [Record(name, document)]


def _read_json_values(name: str, content: bytes) -> list[Record]:
    """Return the records of JSON Lines, or of values over several lines. Detection tells which the file has."""
    stream = SourceStream.of_bytes(name, content, ReadOptions(format="jsonl"))
    return list(_run_reader(stream, str(stream.format)))


def _json_error(name: str, first_line: int, error: Exception) -> UserError:
    """Return the error for JSON that starts on `first_line` and cannot be parsed."""
    if isinstance(error, json.JSONDecodeError):
        return UserError(f"{name}:{first_line + error.lineno - 1}: this is not valid JSON: {error.msg}.")
    return UserError(f"{name}:{first_line}: this JSON cannot be read: {error}.")


def _read_other_format(stream: SourceStream, format: str) -> list[Record]:
    """Return the records of any format that is not one of TEXT_FORMATS, each as a dictionary."""
    if format in COLUMNAR_FORMATS:
        return list(_read_columnar(stream, format))
    records = list(_run_reader(stream, format))
    if FORMATS[format].row == WHOLE_FILE:  # The reader adds the file's path, which is not part of the content.
        return [Record(place, {"text": document["text"]}) for place, document in records]
    return records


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
        for record in block.unreadable:
            # Every crawl has responses without a text, such as redirects, and nothing is lost with them.
            if record.is_error or format != "warc":
                reason = NOT_UTF8_ADVICE if record.reason == NOT_UTF8 else f"{record.reason}."
                raise UserError(f"{name}:{first_line + record.line}: {reason}")
        for line, data in block.numbered_records():
            text = data.decode("utf-8-sig")  # Files that were joined have a BOM each.
            if not text.strip():
                continue
            try:
                value = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise _json_error(name, first_line + line, error) from None
            yield Record(f"{name}:{first_line + line}", value)
        first_line += block.lines_covered()


def _split_off_texts(records: list[dict[str, Any]]) -> ListContent:
    """Read each record's text as lines of entries, and ignore its other fields. A record with no text stays a value."""
    texts = []
    values = []
    for record in records:
        if isinstance(record.get("text"), str):
            texts.append(record["text"])
        else:
            values.append(record)
    return ListContent("\n".join(texts), values)
