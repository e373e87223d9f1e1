"""Detects a file's compression, encoding and format from its name and its head, which is its first bytes.

A large file is cut into byte ranges that are hashed and read separately. Hashing and reading both ask this module
whether and how a file is cut, so they always agree. A format's *magic* is the bytes that its files start with.
"""

import codecs
import csv
import json
import posixpath
import re
from collections.abc import Mapping
from typing import Protocol

from dj_assets.importing import is_import_path
from dj_assets.io.field_names import normalize_name
from dj_assets.io.format_table import FORMATS

HEAD_BYTES = 1 << 16
"""The size of a file's head, in bytes."""

LINE_FORMATS = tuple(name for name, format in FORMATS.items() if format.cut == "by lines")
CUTTABLE_FORMATS = tuple(name for name, format in FORMATS.items() if format.cut != "never")
JSON_FORMATS = ("json", "jsonl")

COMPRESSED_ENDINGS = (".gz", ".gzip", ".tgz", ".zst", ".zstd", ".bz2", ".xz")
UNCUTTABLE_ENDINGS = (*COMPRESSED_ENDINGS, ".arrow", ".tar", ".warc", ".wet", ".pdf", ".docx", ".xlsx")
FORMAT_BY_ENDING = {f".{ending}": name for name, format in FORMATS.items() for ending in format.endings.split()}
URL_QUERY = re.compile(r"(?<=\.\w\w)(\w*)\?\w+=.*")
"""Matches the query after a file's extension. The group is the rest of that extension."""

COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # An ordinary frame, or a skippable one.
    rb"|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bzip2>BZh[1-9](1AY&SY|\x17rE8P))"  # A text may start with BZh, so the first block's magic counts too.
)
MAGIC_BY_FORMAT = {"zip": rb"PK\x03\x04"} | {name: format.magic for name, format in FORMATS.items() if format.magic}
FORMAT_MAGIC = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), magic) for name, magic in MAGIC_BY_FORMAT.items()), re.DOTALL
)
BINARY_FORMATS = (*MAGIC_BY_FORMAT, "docx", "xlsx")
OFFICE_FORMATS = {"docx": b"word/", "xlsx": b"xl/"}
"""The formats that are zip archives, each with the folder that it has inside."""

ZIP_MEMBER_HEADER = rb"PK\x03\x04.{26}"
"""Matches what comes before the name of a file in a zip archive."""

ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",  # It starts with the BOM of UTF-16, so it has to come first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

JSON_ARRAY_START = re.compile(rb'\[\s*(\{\s*["}]|\]\s*$)')
"""Matches an array of objects, or an empty array."""
MULTILINE_OBJECT_START = re.compile(rb'\{([^\n]*[^}\s])?[ \t\r]*\n\s*"')
"""Matches an object that is still open at the end of its first line, and has a string at the start of the next."""
HTML_START = re.compile(rb"(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])", re.IGNORECASE)


class DetectionOptions(Protocol):
    """The part of `ReadOptions` that detection uses. A recipe's source has these attributes too."""

    @property
    def format(self) -> str | None: ...

    @property
    def encoding(self) -> str | None: ...

    @property
    def named(self) -> Mapping[str, str]: ...


def may_be_cut(name: str, options: DetectionOptions) -> bool:
    """Return whether a large file may be cut into ranges, judging by its name alone.

    If its content then shows that it cannot be cut, its first range reads all of it and the others read nothing.
    """
    if options.encoding or name.lower().endswith(UNCUTTABLE_ENDINGS) or ".zip/" in name.lower():
        return False
    return options.format in (None, "json", *CUTTABLE_FORMATS)  # A file that is called JSON may be JSON Lines.


def is_read_by_lines(head: bytes, name: str, options: DetectionOptions) -> bool:
    """Return whether the rows of each range depend only on the lines in that range. `head` is not decompressed."""
    if detect_compression(head) or detect_encoding(head, options) or ends_lines_with_cr(head):
        return False
    return detect_format(head, name, options) in LINE_FORMATS


def detect_compression(head: bytes) -> str | None:
    match = COMPRESSION_MAGIC.match(head)
    return match.lastgroup if match else None


def detect_encoding(head: bytes, options: DetectionOptions) -> str | None:
    """Return the encoding to convert a file from, or None if it is UTF-8 or binary.

    An encoding is never guessed: it comes from a byte order mark, or else from the options.
    """
    if head.startswith(codecs.BOM_UTF8) or FORMAT_MAGIC.match(head):
        return None
    for bom, encoding in ENCODING_BY_BOM.items():
        if head.startswith(bom):
            return encoding
    if options.encoding and not _is_clearly_utf8(head):
        return options.encoding
    return None


def _is_clearly_utf8(head: bytes) -> bool:
    """Return whether the head has valid multi-byte UTF-8, which text in another encoding hardly ever has.

    This lets a source with `encoding` hold UTF-8 files as well.
    """
    if b"\0" in head:
        return False
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)  # The head may end inside a character.
    except UnicodeDecodeError:
        return False
    return not text.isascii()


def ends_lines_with_cr(head: bytes) -> bool:
    """Return whether lines end in a carriage return alone, as in a spreadsheet's "Macintosh" export."""
    return b"\n" not in head and b"\r" in head[:-1]


def ending_of(name: str) -> str:
    """Return a file's extension in lower case and with its dot, ignoring a compression's ending and a URL's query."""
    stem, ending = posixpath.splitext(URL_QUERY.sub(r"\1", name.lower()))
    if ending in COMPRESSED_ENDINGS:
        return posixpath.splitext(stem)[1]
    return ending


def detect_format(head: bytes, name: str, options: DetectionOptions) -> str | None:
    """Return a file's format, or None if it cannot be told. `head` is decompressed, and in UTF-8 if it is text.

    The content counts for more than the name. The result may contradict `options.format`, or be `zip`, which has no
    reader. `formats.find_reader` raises an error in both cases.
    """
    declared = options.format
    if not declared and name.endswith(".jsonl") and head.startswith(b'{"') and _first_line_closes_object(head):
        return "jsonl"  # A shortcut with the same result, because a source may have a million such files.
    if declared and (declared in ("text", "lines") or is_import_path(declared)):
        return declared
    if magic := FORMAT_MAGIC.match(head):
        return _detect_zip_format(head, name) if magic.lastgroup == "zip" else magic.lastgroup

    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not declared:
        return _detect_text_format(text, name, options)
    if declared in JSON_FORMATS:
        return _likely_json_format(text) or "jsonl"
    if declared in BINARY_FORMATS and declared != "webdataset":  # Only an old tar file may lack its magic bytes.
        return None
    return declared


def _detect_zip_format(head: bytes, name: str) -> str:
    ending = ending_of(name).removeprefix(".")
    if ending in OFFICE_FORMATS:
        return ending
    for format, folder in OFFICE_FORMATS.items():
        if re.search(ZIP_MEMBER_HEADER + folder, head, re.DOTALL):
            return format
    return "zip"


def _detect_text_format(text: bytes, name: str, options: DetectionOptions) -> str | None:
    ending = ending_of(name)
    format_by_name = FORMAT_BY_ENDING.get(ending)
    name_allows_json = format_by_name in (None, "jsonl")
    json_format = _likely_json_format(text) if name_allows_json else _certain_json_format(text)
    if json_format:
        return json_format
    if HTML_START.match(text):
        # Under the name of a data file, a web page is what a failed download left.
        return "html" if format_by_name in ("html", "text") or not ending else None
    if (name_allows_json or ending == ".txt") and _has_csv_header(text, options):
        return "csv"
    return format_by_name


def _likely_json_format(text: bytes) -> str | None:
    """Return `json` or `jsonl` if the text looks like either, even with damaged lines."""
    if JSON_ARRAY_START.match(text):
        return "json"
    if ends_lines_with_cr(text):
        text = text.replace(b"\r", b"\n")
    lines = _nonblank_lines(text)
    is_multiline = MULTILINE_OBJECT_START.match(text) or text.startswith((b"[\n", b"[\r"))
    if is_multiline and not _most_lines_open_objects(lines) and not _first_line_closes_object(text):
        return "json"
    if any(line.lstrip().startswith(b"{") for line in lines):
        return "jsonl"
    return "json" if text.startswith(b"[") else None


def _certain_json_format(text: bytes) -> str | None:
    """Return `json` or `jsonl` only if the evidence is strong enough to overrule the file's name."""
    if JSON_ARRAY_START.match(text):
        return "json"
    lines = _nonblank_lines(text)
    if not text.startswith(b'{"') or not _most_lines_open_objects(lines):
        return None
    if len(lines) == 1 and len(text) > HEAD_BYTES // 2:
        return "jsonl"  # The line may go on past the head, so it cannot be parsed.
    try:
        json.loads(lines[0].decode(errors="replace"), parse_int=str)
    except (ValueError, RecursionError):
        return None
    return "jsonl"


def _nonblank_lines(text: bytes) -> list[bytes]:
    return [line.rstrip() for line in text.split(b"\n") if line.strip()]


def _most_lines_open_objects(lines: list[bytes]) -> bool:
    return sum(line.startswith(b"{") for line in lines) > len(lines) / 2


def _first_line_closes_object(text: bytes) -> bool:
    line_end = text.find(b"\n")
    return text.endswith((b"}", b"}\r"), 0, line_end if line_end > 0 else None)


def _has_csv_header(text: bytes, options: DetectionOptions) -> bool:
    """Return whether the first or the second line is a CSV header that names a field which is to be read."""
    lines = text[: HEAD_BYTES // 4].decode(errors="replace").splitlines(keepends=True)
    wanted_names = set(map(normalize_name, options.named))
    for index, line in enumerate(lines[:2]):
        if any(_is_csv_header(line, lines[index + 1 :], delimiter, wanted_names) for delimiter in ",\t;|"):
            return True
    return False


def _is_csv_header(line: str, lines_below: list[str], delimiter: str, wanted_names: set[str]) -> bool:
    names = [normalize_name(cell.strip().strip('"')) for cell in line.split(delimiter)]
    is_prose = f"{delimiter} " in line
    if len(names) < 2 or wanted_names.isdisjoint(names) or is_prose:
        return False
    widths = [len(row) for row in csv.reader(lines_below, delimiter=delimiter) if row]
    return widths.count(len(names)) > len(widths) / 2
