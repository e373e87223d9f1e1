"""What a file is, from its first bytes and its name. Hashing and reading both ask here, so they agree on its ranges."""

import codecs
import csv
import json
import posixpath
import re
from collections.abc import Sequence
from itertools import product

from dj_assets.importing import is_import_path
from dj_assets.io.format_table import FORMATS
from dj_assets.recipe import SourceConfig

HEAD = 1 << 16
"""How much of a file's start is looked at."""

BY_LINES = tuple(name for name, format in FORMATS.items() if format.cut == "by lines")
CUT = tuple(name for name, format in FORMATS.items() if format.cut != "never")

COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bzip2>BZh[1-9](1AY&SY|\x17rE8P))"
)
SIGNS = {"zip": rb"PK\x03\x04"} | {name: format.magic for name, format in FORMATS.items() if format.magic}
MAGIC = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), sign) for name, sign in SIGNS.items()), re.DOTALL)
BINARY = (*MAGIC.groupindex, "docx")
MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

COMPRESSED = (".gz", ".gzip", ".tgz", ".zst", ".zstd", ".bz2", ".xz")
UNCUT = (*COMPRESSED, ".arrow", ".tar", ".warc", ".wet", ".pdf", ".docx")
BY_ENDING = {f".{ending}": name for name, format in FORMATS.items() for ending in format.endings.split()}

ARRAY = re.compile(rb'\[\s*(\{\s*["}]|\]\s*$)')
INDENTED = re.compile(rb'\{([^\n]*[^}\s])?[ \t\r]*\n\s*"')
PAGE = re.compile(rb"(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])", re.IGNORECASE)


def may_be_cut(name: str, source: SourceConfig) -> bool:
    """By the listing alone. Where the content then says no, the file's first range takes it all."""
    return source.format in (None, "json", *CUT) and not source.encoding and not name.lower().endswith(UNCUT)


def compression_of(head: bytes) -> str | None:
    found = COMPRESSION.match(head)
    return found and found.lastgroup


def encoding_of(head: bytes, source: SourceConfig) -> str | None:
    """None for UTF-8, and for bytes that are not text or that declare their own. Nothing is guessed."""
    if head.startswith(codecs.BOM_UTF8) or MAGIC.match(head):
        return None
    marked = next((name for mark, name in MARKS.items() if head.startswith(mark)), None)
    return marked or (source.encoding if source.encoding and not _is_surely_utf8(head) else None)


def _is_surely_utf8(head: bytes) -> bool:
    """Other encodings hardly ever make valid sequences of it, so one source can have files of both kinds."""
    try:
        return b"\0" not in head and not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False


def ends_lines_with_cr(head: bytes) -> bool:
    return b"\n" not in head and b"\r" in head[:-1]


def is_read_by_lines(head: bytes, name: str, source: SourceConfig) -> bool:
    is_plain = not (compression_of(head) or encoding_of(head, source) or ends_lines_with_cr(head))
    return is_plain and format_of(head, name, source) in BY_LINES


def format_of(head: bytes, name: str, source: SourceConfig) -> str | None:
    """`head` is unpacked, and in UTF-8 if it is text. The answer may contradict `source.format`, or be `zip`."""
    if head.startswith(b'{"') and name.endswith(".jsonl") and not source.format and _is_object(head):
        return "jsonl"  # As below, but quickly, for there may be a million such files.
    if source.format and (source.format in ("text", "lines") or is_import_path(source.format)):
        return source.format
    if magic := MAGIC.match(head):
        is_word = magic.lastgroup == "zip" and (b"word/" in head or name.lower().endswith(".docx"))
        return "docx" if is_word else magic.lastgroup
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if source.format in ("json", "jsonl"):
        return _json(start, strict=False) or "jsonl"
    if source.format:
        return source.format if source.format not in BINARY or source.format == "webdataset" else None
    stem, ending = posixpath.splitext(
        re.sub(r"(?<=\.\w\w)(\w*)\?\w+=.*", r"\1", name.lower())
    )  # Without a URL's query.
    named = BY_ENDING.get(ending := posixpath.splitext(stem)[1] if ending in COMPRESSED else ending)
    if found := _json(start, strict=named not in (None, "jsonl")):
        return found
    if PAGE.match(start):
        return "html" if named in ("html", "text") or not ending else None
    if (named in (None, "jsonl") or ending == ".txt") and _has_header(start, source):
        return "csv"
    return named


def _is_object(start: bytes) -> bool:
    end = start.find(b"\n")
    return start.endswith((b"}", b"}\r"), 0, end if end > 0 else None)


def _json(start: bytes, strict: bool) -> str | None:
    """`strict` is for a name that says otherwise."""
    if ARRAY.match(start):
        return "json"
    lines = [line.rstrip() for line in start.split(b"\n") if line.strip()]
    are_objects = 2 * sum(line.startswith(b"{") for line in lines) > len(lines)
    if not strict:
        if not are_objects and not _is_object(start) and (INDENTED.match(start) or start.startswith((b"[\n", b"[\r"))):
            return "json"
        return (
            "jsonl" if any(line.lstrip().startswith(b"{") for line in lines) else "json" if start[:1] == b"[" else None
        )
    if not (start.startswith(b'{"') and are_objects):
        return None
    try:
        is_cut = len(lines) == 1 and len(start) > HEAD // 2
        json.loads("{}" if is_cut else lines[0].decode(errors="replace"), parse_int=str)
    except (ValueError, RecursionError):
        return None
    return "jsonl"


def plain_name(column: str) -> str:
    """A header's cell, without its letter case and its spaces."""
    return re.sub(r"[\s_]+", "_", column.strip().casefold())


def spelled_as(present: Sequence[str], source: SourceConfig) -> list[str]:
    """Columns take the recipe's spelling where only letter case or spaces differ, and no column has it exactly."""
    wanted = [*source.named, *source.media_fields, *(source.keep_fields or ())]
    missing = {plain_name(name): name for name in wanted if name not in present}
    return [name if name in wanted else missing.pop(plain_name(name), name) for name in present]


def _has_header(start: bytes, source: SourceConfig) -> bool:
    """Whether one of the first two lines names a field that the recipe reads, above lines of mostly its own width."""
    lines = start[: HEAD // 4].decode(errors="replace").splitlines(keepends=True)
    wanted = set(map(plain_name, source.named))
    for top, delimiter in product(range(min(len(lines), 2)), ",\t;|"):
        cells = [plain_name(cell.strip().strip('"')) for cell in lines[top].split(delimiter)]
        if len(cells) > 1 and not wanted.isdisjoint(cells) and f"{delimiter} " not in lines[top]:  # Prose has spaces.
            widths = [len(row) for row in csv.reader(lines[top + 1 :], delimiter=delimiter) if row]
            if 2 * widths.count(len(cells)) > len(widths):
                return True
    return False
