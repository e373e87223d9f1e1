"""Splits an evaluation set or a list that is in CSV or TSV.

Such a file often has no header, a single column of prose, or rows of different widths, none of which a source may have.
So it is read in the standard dialect of its format, unless the delimiter that `csv_header` finds clearly fits better.
The standard dialects are strict CSV with commas, and TSV in which quotes are only text.

A *wanted name* is the name of a field that is to be read, in the form that `normalize_name` gives. A row's *width* is
its number of cells.
"""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from dj_assets.io.field_names import match_spelling, normalize_name
from dj_assets.io.formats.csv_header import SAMPLE_ROWS, Dialect, Row, choose_header_row, find_delimiter, split_rows
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError

STANDARD_CSV = Dialect(",")
STANDARD_TSV = Dialect("\t", quotes=False)
MIN_TABLE_SHARE = 0.5
"""Rows are a table if more than this share of them have the same width."""
UNNAMED = ""
"""The field of a cell that has no header above it."""


def split_table(stream: SourceStream, text: str, format: str) -> list[Row]:
    """Return the rows of `text`, which is the stream's content, in the dialect that fits it best."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    wanted_names = _wanted_names(stream)
    best_rows: list[Row] = []
    best_fit = None
    for dialect in _candidate_dialects(stream, format, wanted_names):
        rows = list(split_rows(lines, dialect))
        if dialect.delimiter == "\t":  # Between tabs, a quote that does not close is only text.
            rows = [row._replace(error=None) for row in rows]
        fit = _fit(rows, wanted_names)
        if best_fit is None or fit > best_fit:
            best_rows = rows
            best_fit = fit
    return best_rows


def is_table(rows: Sequence[Row]) -> bool:
    """Return whether the rows have columns, and are not lines of text in which a delimiter happens to occur."""
    return _table_share(rows) > 0


def table_records(stream: SourceStream, rows: Sequence[Row]) -> Iterator[tuple[int, dict[str, list[str]]]]:
    """Yield the number of each row's last line, from 1, and its cells by field. Raise at broken quotes.

    The header is a record too, with UNNAMED cells, because it may well be the first row of a file that has none.
    """
    if not rows:
        return
    header = _find_named_header(rows, _wanted_names(stream)) or rows[0]
    header_names = match_spelling(header.cells, stream.options)
    for row in rows:
        if row.error:
            line, message = row.error
            raise UserError(f"{stream.label}:{line}: this is not valid CSV: {message}. Check the quotes above.")
        names = header_names if row.last_line > header.last_line else []
        record = defaultdict(list)
        for index, cell in enumerate(row.cells):
            record[names[index] if index < len(names) else UNNAMED].append(cell)
        yield row.last_line, record


def _wanted_names(stream: SourceStream) -> set[str]:
    return set(map(normalize_name, stream.options.named))


def _candidate_dialects(stream: SourceStream, format: str, wanted_names: Collection[str]) -> list[Dialect]:
    """Return the dialects to try, in order of preference."""
    dialects = [STANDARD_TSV if format == "tsv" else STANDARD_CSV]
    delimiter, sample = find_delimiter(stream, wanted_names)
    if not sample:
        return dialects
    header = choose_header_row(sample, wanted_names)
    if len(header.cells) > 1:
        if delimiter == "\t":
            dialects.append(STANDARD_TSV)
        dialects.append(Dialect(delimiter, skips_spaces=header.is_spaced and header.has_any_name(wanted_names)))
    return list(dict.fromkeys(dialects))


def _fit(rows: Sequence[Row], wanted_names: Collection[str]) -> tuple[bool, float]:
    """Score rows by whether they have a header with a wanted name, and then by the share that have the same width."""
    header = _find_named_header(rows, wanted_names)
    if header is None:
        return False, _table_share(rows)
    return True, sum(len(row.cells) == len(header.cells) for row in rows) / len(rows)


def _find_named_header(rows: Sequence[Row], wanted_names: Collection[str]) -> Row | None:
    """Return the header, or None if it has no wanted name."""
    if not rows:
        return None
    header = choose_header_row(rows[:SAMPLE_ROWS], wanted_names)
    return header if header.has_any_name(wanted_names) else None


def _table_share(rows: Sequence[Row]) -> float:
    """Return the share of the rows that have the commonest width of 2 or more, or 0 if that is too few for a table."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and not _is_prose(row))
    share = max(widths.values()) / len(rows) if widths else 0
    return share if share > MIN_TABLE_SHARE else 0


def _is_prose(row: Row) -> bool:
    """Return whether a space follows every delimiter, as it follows a comma or a semicolon in a sentence."""
    return all(cell.startswith(" ") for cell in row.cells[1:])
