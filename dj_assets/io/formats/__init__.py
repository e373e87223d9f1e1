"""A module for each of `recipe.formats`, with `read(opened)`, which gives its records as `Work`."""

from collections.abc import Callable, Iterator
from importlib import import_module

from dj_assets.io.detection import PAGE
from dj_assets.io.format_table import FORMATS
from dj_assets.io.records import Work
from dj_assets.io.source_stream import SourceStream

JSON = {"json", "jsonl"}


def reader_of(opened: SourceStream) -> Callable[[SourceStream], Iterator[Work]]:
    found, asked, start = opened.format, opened.source.format, opened.head.lstrip()
    if not opened.source.has_own_reader:
        if start.startswith(b"version https://git-lfs."):
            raise opened.error("this is a Git LFS pointer, and not the file. Run `git lfs pull`.")
        if found == "zip":
            raise opened.error("this is a zip archive. Unpack it, or save a spreadsheet as CSV.")
        if asked and found != asked and not {found, asked} <= JSON:
            raise opened.error(f"this is not {asked}. Change source.format or source.path.")
        if found in (None, "jsonl", "csv", "tsv", "text", "lines") and 0 < start[:64].count(0) >= len(start[:64]) // 3:
            raise opened.error("this has NUL bytes. For UTF-16 without a BOM, set source.encoding: utf-16-le.")
        if found is None and PAGE.match(start):
            raise opened.error(
                "this is a web page, as a failed download leaves. If that is meant, set source.format: html."
            )
        if found is None:
            raise opened.error(
                "its format cannot be told. Set source.format, or add it to source.exclude."
                " For click logs, set source.format: criteo."
            )
        if opened.source.arrays and found not in ("parquet", "arrow"):
            raise opened.error("arrays are read from Parquet and Arrow files. Convert this one.")
    name = "custom" if opened.source.has_own_reader else FORMATS[str(found)].module or found
    read: Callable[[SourceStream], Iterator[Work]] = import_module(f"{__name__}.{name}").read
    return read
