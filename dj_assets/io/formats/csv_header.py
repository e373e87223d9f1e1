"""Finds a CSV file's delimiter and its header, which may be below a *preamble*: a title, or a few lines of notes.

A *wanted name* is the name of a field that is to be read, such as `text`, in the form that `normalize_name` gives. The
first rows are split with each possible delimiter. The delimiter that gives a header with a wanted name, and rows of
equal width, wins. `csv.Sniffer` knows nothing of preambles or wanted names.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dj_assets.io.detection import HEAD_BYTES
from dj_assets.io.field_names import CHAT_FIELDS, match_spelling, normalize_name
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import NOT_UTF8
from dj_assets.io.source_stream import SourceStream

SAMPLE_ROWS = 30
"""How many of a file's first rows are looked at to find its delimiter and header."""
ROWS_FOR_GUESSING_HEADER = 5
"""If no row qualifies as the header, the widest of this many first rows is taken for it."""
MAX_LINES_BELOW_FALSE_HEADER = 2
"""A row whose only cell is a wanted name gives way to a fuller header that ends at most this many lines below it."""
NO_DELIMITER = -1
"""Stands for the delimiter of a file with one column. It equals no byte."""
INVALID_BYTE = re.compile("[\udc80-\udcff]")
"""Matches what decoding with `surrogateescape` gives for a byte that is not UTF-8."""


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool = True
    """Whether double quotes enclose a cell. If not, they are only text."""
    backslashes: bool = False
    """Whether a backslash escapes the next character, such as a quote inside quotes."""
    skips_spaces: bool = False
    """Whether spaces at the start of a cell are dropped."""


class Row(NamedTuple):
    cells: list[str]
    last_line: int
    """The line on which the row ends, counted from 1."""
    is_spaced: bool
    """Whether a space follows each delimiter, as in `a, b, c`."""
    error: tuple[int, str] | None
    """If the row's quotes are broken, the line where that showed and the parser's message."""

    @property
    def filled_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def has_any_name(self, wanted_names: Collection[str]) -> bool:
        return any(normalize_name(cell) in wanted_names for cell in self.cells)

    def may_be_preamble_of(self, header: "Row") -> bool:
        """Return whether this row is unlike the header: mostly empty, spaced like a sentence, or of another width."""
        is_sparse = self.filled_count <= max(1, header.filled_count // 2)
        is_prose = self.is_spaced and not header.is_spaced  # In a sentence, a space follows each comma.
        return is_sparse or is_prose or len(self.cells) != len(header.cells)


class Header(NamedTuple):
    names: Sequence[str]
    """The columns' names, unique and not empty. A name that differs from the recipe's only in letter case or spaces is
    written as in the recipe."""
    delimiter: int
    """A byte, or NO_DELIMITER."""
    cells: Sequence[str]
    """The header's cells as they are written."""
    size: int = 0
    """How many bytes the header and its preamble take, not counting a byte order mark."""
    line_count: int = 0
    """How many lines the header and its preamble take."""
    is_spaced: bool = False
    """Whether a space follows each delimiter, as in `a, b, c`."""


def find_header(stream: SourceStream) -> Header:
    """Return the file's header, or one that is made from `source.header` if the recipe gives that."""
    options = stream.options
    wanted_names = wanted_names_of(options)
    delimiter, rows = find_delimiter(stream, wanted_names)
    if options.header:
        return Header(options.header, ord(delimiter) if len(options.header) > 1 else NO_DELIMITER, options.header)
    if not rows:
        return Header(["text"], ord(delimiter), ["text"])

    row = choose_header_row(rows, wanted_names)
    size = sum(map(len, stream.head.splitlines(keepends=True)[: row.last_line]))
    if size >= HEAD_BYTES - stream.bom_size:
        raise stream.error(
            f"no header ends within the first {HEAD_BYTES >> 10} KiB. If there is none, set source.header."
        )
    if any(map(INVALID_BYTE.search, row.cells)):
        raise stream.error(f"the header is {NOT_UTF8}.")
    names = column_names(row, options)
    is_one_column = len(row.cells) == 1 and not options.delimiter
    delimiter_byte = NO_DELIMITER if is_one_column else ord(delimiter)
    return Header(names, delimiter_byte, row.cells, size, row.last_line, row.is_spaced)


def wanted_names_of(options: ReadOptions) -> set[str]:
    wanted_names = set(map(normalize_name, [*options.named, *(options.media or ())]))
    if not options.text and not options.table_columns:
        # The recipe names neither a text nor a table's columns, so the rows may turn out to be conversations.
        wanted_names.update(CHAT_FIELDS)
    return wanted_names


def column_names(header: Row, options: ReadOptions) -> list[str]:
    """Return the `names` of a `Header`, given its row."""
    return _make_unique(match_spelling([cell.strip() for cell in header.cells], options))


def find_delimiter(stream: SourceStream, wanted_names: Collection[str]) -> tuple[str, list[Row]]:
    """Return the likeliest delimiter, and the first rows as it splits them."""
    options = stream.options
    lines = [line.decode(errors="surrogateescape") for line in stream.head.splitlines(keepends=True)]
    is_partial = len(stream.head) >= HEAD_BYTES - stream.bom_size
    # Each character of the string is one delimiter to try, and the first wins a tie.
    candidates = options.delimiter or ("\t,;|" if stream.format == "tsv" else ",;\t|")
    rows_by_delimiter = {}
    for delimiter in candidates:
        dialect = Dialect(delimiter, options.quotes is not False, options.backslashes, skips_spaces=delimiter != " ")
        rows_by_delimiter[delimiter] = list(islice(split_rows(lines, dialect, is_partial), SAMPLE_ROWS))
    best = max(candidates, key=lambda delimiter: _score(rows_by_delimiter[delimiter], wanted_names))
    return best, rows_by_delimiter[best]


def split_rows(lines: Sequence[str], dialect: Dialect, is_partial: bool = False) -> Iterator[Row]:
    """Yield the rows that are not blank. `is_partial` says that the file goes on after these lines.

    As in `csv_kernel`, which reads the records, a quote that does not close properly spoils only its own line. That
    line is then split at every delimiter.
    """
    delimiter = dialect.delimiter
    lines_read = 0
    while lines_read < len(lines):
        first_line = lines[lines_read]
        reader = csv.reader(
            (lines[index] for index in range(lines_read, len(lines))),
            delimiter=delimiter,
            skipinitialspace=dialect.skips_spaces,
            escapechar="\\" if dialect.backslashes else None,
            strict=True,
        )
        error = None
        try:
            cells = next(reader) if dialect.quotes else first_line.rstrip("\r\n").split(delimiter)
            lines_read += max(reader.line_num, 1)
        except csv.Error as csv_error:
            error_line = lines_read + reader.line_num
            if is_partial and lines_read > 0 and error_line == len(lines):
                return  # The quote may close further on.
            error = error_line, str(csv_error)
            cells = [cell.strip().strip('"') for cell in first_line.split(delimiter)]
            lines_read += 1
        is_spaced = delimiter != "\t" and len(cells) > 1 and first_line.count(f"{delimiter} ") >= len(cells) - 1
        if any(cell.strip() for cell in cells):
            yield Row(cells, lines_read, is_spaced, error)


def choose_header_row(rows: Sequence[Row], wanted_names: Collection[str]) -> Row:
    """Return the first row that has a wanted name and only a preamble above it.

    If there is none, return the likeliest header, so that the error for a missing field can list the file's names.
    """
    candidates = []
    for index, row in enumerate(rows):
        if row.has_any_name(wanted_names) and all(earlier.may_be_preamble_of(row) for earlier in rows[:index]):
            candidates.append(row)
    if not candidates:
        return max(rows[:ROWS_FOR_GUESSING_HEADER], key=lambda row: (len(row.cells), row.filled_count > 1))
    first = candidates[0]
    if first.filled_count == 1:  # It may be a false header: a title of one word that is also a column's name.
        for row in candidates[1:]:
            if (
                row.last_line - first.last_line <= MAX_LINES_BELOW_FALSE_HEADER
                and row.filled_count > 1
                and not row.is_spaced
            ):
                return row
    return first


class _Score(NamedTuple):
    """How well a delimiter splits the first rows. The earlier a field is, the more it counts."""

    first_row_has_name: bool
    share_with_usual_width: float
    any_row_has_name: bool
    usual_width: int


def _score(rows: Sequence[Row], wanted_names: Collection[str]) -> _Score:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return _Score(first_row_has_name=False, share_with_usual_width=0, any_row_has_name=False, usual_width=1)
    [(usual_width, count)] = widths.most_common(1)
    has_name = [len(row.cells) > 1 and row.has_any_name(wanted_names) for row in rows]
    return _Score(has_name[0], count / len(rows), any(has_name), usual_width)


def _make_unique(names: list[str]) -> list[str]:
    """Drop the empty names at the end, and add the column's position, from 1, to a name that is empty or repeated."""
    while not names[-1]:
        names.pop()
    unique: list[str] = []
    for number, name in enumerate(names, 1):
        if name and name not in unique:
            unique.append(name)
            continue
        numbered_name = f"{name or 'column'} {number}"
        while numbered_name in names or numbered_name in unique:
            numbered_name += f" {number}"
        unique.append(numbered_name)
    return unique
