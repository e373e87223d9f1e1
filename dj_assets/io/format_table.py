"""The table of built-in formats.

It holds all that is known of a format without importing its reader from `formats`, so that checking a recipe and
detecting a file's format stay quick.
"""

from typing import Literal, NamedTuple

WHOLE_FILE = "the file"
"""The `row` of a format in which each file is one document."""


class Format(NamedTuple):
    row: str
    """What one row is, as the reference page words it."""
    notes: str
    """What else the reference page says of the format."""
    endings: str = ""
    """File name extensions, separated by spaces. They decide when the content leaves the format open."""
    magic: bytes = b""
    """A regular expression for a file's first bytes. If two formats match, the earlier one in the table wins."""
    cut: Literal["by lines", "by its reader", "never"] = "never"
    """How a large file is cut into byte ranges. A range that is cut by lines can be read without the rest."""
    module: str = ""
    """The reader's module in `formats`, if it is not named after the format."""
    other_names: str = ""
    """Aliases that `source.format` accepts, separated by spaces."""


FORMATS = {
    "jsonl": Format(
        "a line",
        "Blank lines, `NaN` and a missing last newline are fine",
        endings="jsonl ndjson json",
        cut="by lines",
        other_names="ndjson",
    ),
    "json": Format(
        "an element",
        "An array, or objects over several lines, is streamed. One object that holds a table, keyed by id or"
        " as pandas writes it, is parsed whole",
    ),
    "csv": Format(
        "a record",
        "Commas, semicolons, tabs or bars. The header is the first row with a field that the recipe names, in any"
        " letter case; a title above it is passed over. Every value is a string",
        endings="csv psv",
        cut="by its reader",
    ),
    "tsv": Format("a record", "As `csv`", endings="tsv tab", cut="by its reader", module="csv"),
    "xlsx": Format(
        "a row",
        "As `csv`, by openpyxl. A formula gives the result that was saved with it, and a date is written as"
        " `2024-05-01`",
    ),
    "parquet": Format(
        "a row",
        "Binary values among the other fields become base64",
        magic=rb"PAR1(?![ -~\t\r\n])",
        cut="by its reader",
        module="columnar",
    ),
    "arrow": Format(
        "a row", "IPC files and streams, and folders from `save_to_disk`", magic=rb"ARROW1|\xff{4}", module="columnar"
    ),
    "criteo": Format(
        "a line",
        "It has to be named. An optional id, an optional label (0 or 1), 13 numbers, and 26 values of up to 8 hex"
        " digits. Tabs or commas, with or without a header. `260.0` is 260, and `12e45678` is hex. A missing label is"
        " NaN",
        cut="by lines",
    ),
    "text": Format(
        WHOLE_FILE,
        "The row has the file's `path`, and lines end in `\\n`",
        endings="txt text md markdown mdx rst",
        other_names="txt markdown md",
    ),
    "lines": Format("a line", "Plain text. It has to be named", cut="by lines"),
    "html": Format(WHOLE_FILE, "Its main text. Needs the `html` or `resiliparse` extra", endings="html htm xhtml"),
    "pdf": Format(WHOLE_FILE, "Its text layer, by pypdf. Needs the `pdf` extra", magic=rb"%PDF-\d"),
    "docx": Format(
        WHOLE_FILE,
        "What Word shows with all changes accepted, and then the footnotes. Headers and comments are left out. Needs"
        " the `docx` extra",
    ),
    "warc": Format(
        "a page",
        "WET and WARC, with `id`, `url`, `date` and `language`. A response may be compressed with gzip, deflate,"
        " Brotli or zstd. A WARC needs the `html` or `resiliparse` extra",
        magic=rb"WARC/\d\.\d+\r?\n",
        other_names="wet",
    ),
    "webdataset": Format(
        "a sample",
        "`txt`, or else `caption`, is the text, and `json` has the fields. Other parts stay parts. A part such as"
        " `txt.gz` is unpacked. `id: __key__` keeps the keys",
        endings="tar",
        magic=rb".{257}ustar[\0 ][0 ][0\0]",
        other_names="tar",
    ),
}
