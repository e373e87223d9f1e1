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
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice

from dj_assets.io.field_names import match_spelling, normalize_name
from dj_assets.io.formats.csv_header import SAMPLE_ROWS, Dialect, Row, choose_header_row, find_delimiter, split_rows
from dj_assets.io.list_text import ListText
from dj_assets.io.source_stream import SourceStream
from dj_resources.errors import UserError

STANDARD_CSV = Dialect(",")
STANDARD_TSV = Dialect("\t", quotes=False)
MIN_TABLE_SHARE = 0.5
"""Rows are a table if more than this share of them have the same width."""
UNNAMED = ""
"""The field of a cell that has no header above it."""


class ListTable:
    """A file's rows. Its dialect and its header are told from those in the text's first chunk."""

    def __init__(self, stream: SourceStream, text: ListText, format: str, has_comments: bool) -> None:
        """With `has_comments`, a row that starts with `#` is left out."""
        self._stream = stream
        self._text = text
        self._has_comments = has_comments
        self._wanted_names = _wanted_names(stream)
        lines = _split_lines(text.start)
        if not text.start_is_whole and len(lines) > 1:
            lines.pop()  # It may be cut short.
        dialects = _candidate_dialects(stream, format, self._wanted_names)
        self._dialect = max(dialects, key=lambda dialect: _fit(self._sample(lines, dialect), self._wanted_names))
        sample = self._without_comments(self._sample(lines, self._dialect))
        self.has_columns = _table_share(list(sample)) > 0
        """False if the rows are lines of text, in which a delimiter only happens to occur."""

    def records(self) -> Iterator[tuple[int, dict[str, list[str]]]]:
        """Yield what `table_records` does. Raise at broken quotes."""
        return table_records(self._stream, map(self._check_quotes, self._without_comments(self._rows())))

    def _check_quotes(self, row: Row) -> Row:
        if row.error and self._dialect.delimiter != "\t":  # Between tabs, a quote that does not close is only text.
            line, message = row.error
            raise UserError(f"{self._text.name}:{line}: this is not valid CSV: {message}. Check the quotes above.")
        return row

    def _sample(self, lines: list[str], dialect: Dialect) -> list[Row]:
        return list(_split_rows(lines, dialect, lines_above=0, is_partial=not self._text.start_is_whole))

    def _rows(self) -> Iterator[Row]:
        lines: list[str] = []  # Those of a row whose quotes are still open, and then those of the next block.
        lines_above = 0
        for _, block in self._text.line_blocks():
            lines += _split_lines(block)
            last_line = lines_above
            for row in _split_rows(lines, self._dialect, lines_above, is_partial=True):
                last_line = row.last_line
                yield row
            # After the last row come blank ones, and then perhaps an open one, whose first line has a quote.
            open_lines = list(dropwhile(lambda line: '"' not in line, lines[last_line - lines_above :]))
            lines_above += len(lines) - len(open_lines)
            lines = open_lines
            self._text.check_record_size(sum(map(len, lines)), lines_above + 1)
        yield from _split_rows(lines, self._dialect, lines_above, is_partial=False)

    def _without_comments(self, rows: Iterable[Row]) -> Iterator[Row]:
        return (row for row in rows if not (self._has_comments and row.cells[0].startswith("#")))


def table_records(stream: SourceStream, rows: Iterator[Row]) -> Iterator[tuple[int, dict[str, list[str]]]]:
    """Yield the number of each row's last line, from 1, and its cells by field.

    The header is a record too, with UNNAMED cells, because it may well be the first row of a file that has none.
    """
    first_rows = list(islice(rows, SAMPLE_ROWS))
    if not first_rows:
        return
    header = _find_named_header(first_rows, _wanted_names(stream)) or first_rows[0]
    header_names = match_spelling(header.cells, stream.options)
    for row in chain(first_rows, rows):
        names = header_names if row.last_line > header.last_line else []
        record = defaultdict(list)
        for index, cell in enumerate(row.cells):
            record[names[index] if index < len(names) else UNNAMED].append(cell)
        yield row.last_line, record


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _split_rows(lines: list[str], dialect: Dialect, lines_above: int, is_partial: bool) -> Iterator[Row]:
    """Yield the rows, with their lines counted from the top of the file. If `is_partial`, leave out an open one."""
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    # `split_rows` never takes the row on its first line to be open, so it is given a blank line first.
    offset = lines_above - 1
    for cells, last_line, is_spaced, error in split_rows(["\n", *lines], dialect, is_partial):
        if error:
            error_line, message = error
            error = error_line + offset, message
        yield Row(cells, last_line + offset, is_spaced, error)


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
