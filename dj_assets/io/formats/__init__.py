"""The readers, with a module for each entry of `format_table.FORMATS`.

A reader is a function `read(stream)` that takes a `SourceStream` and yields `records.Work`, which is parsing that
any thread can finish. A reader's module is imported only when a file of its format is met.
"""

from collections.abc import Callable, Iterator
from importlib import import_module

from dj_assets.io.detection import HTML_START, JSON_FORMATS
from dj_assets.io.format_table import FORMATS
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

Reader = Callable[[SourceStream], Iterator[Work]]

COLUMNAR_FORMATS = ("parquet", "arrow")
FORMATS_WITHOUT_NULS = (None, "jsonl", "csv", "tsv", "text", "lines")
"""The formats in which NUL bytes suggest a wrong encoding. None is a format that could not be told."""
NUL_SAMPLE_BYTES = 64
OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"


def find_reader(stream: SourceStream) -> Reader:
    """Return the reader for a source file, or raise an error that says why it has none."""
    if stream.context.custom_reader:
        return _import_reader("custom")
    check_is_data_file(stream)
    declared = stream.options.format
    both_are_json = declared in JSON_FORMATS and stream.format in JSON_FORMATS
    if declared and stream.format != declared and not both_are_json:
        raise stream.error(f"this is not {declared}. Change source.format or source.path.")
    if looks_like_utf16(stream):
        raise stream.error("this has NUL bytes. For UTF-16 without a BOM, set source.encoding: utf-16-le.")
    if stream.format is None:
        raise stream.error(_explain_unknown_format(stream))
    if stream.options.arrays and stream.format not in COLUMNAR_FORMATS:
        raise stream.error(
            "arrays are read from Parquet and Arrow files, or by a reader of your own. Convert this one."
        )
    return reader_of(stream.format)


def reader_of(format: str) -> Reader:
    """Return the reader of a built-in format."""
    return _import_reader(FORMATS[format].module or format)


def check_is_data_file(stream: SourceStream) -> None:
    """Raise if the file only points to the data, or is an archive of it."""
    if stream.head.lstrip().startswith(b"version https://git-lfs."):
        raise stream.error("this is a Git LFS pointer, and not the file. Run `git lfs pull`.")
    if stream.format == "zip":
        raise stream.error("this is a zip archive, which is read only if it is a source named *.zip. Unpack it.")
    if stream.head.startswith(OLD_OFFICE_MAGIC):
        raise stream.error("this is an old or password-protected Office file. Save it as a plain .xlsx or .docx.")


def looks_like_utf16(stream: SourceStream) -> bool:
    """Return whether at least a third of a text's first bytes are NUL, as in UTF-16 that has no byte order mark."""
    sample = stream.head.lstrip()[:NUL_SAMPLE_BYTES]
    return stream.format in FORMATS_WITHOUT_NULS and sample.count(0) >= max(len(sample) // 3, 1)


def _explain_unknown_format(stream: SourceStream) -> str:
    if HTML_START.match(stream.head.lstrip()):
        return "this is a web page, as a failed download leaves. If that is meant, set source.format: html."
    return (
        "its format cannot be told. Set source.format, or add it to source.exclude."
        " For click logs, set source.format: criteo."
    )


def _import_reader(module: str) -> Reader:
    reader: Reader = import_module(f"{__name__}.{module}").read
    return reader
