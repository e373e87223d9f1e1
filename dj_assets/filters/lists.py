"""Reads the files that filters name: lists of words or sites, and evaluation sets."""

import codecs
import csv
import gzip
import io
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from dj_assets.settings import Mistake, unknown_name_message
from dj_resources.errors import UserError

Files = Iterable[tuple[str, bytes]]


def decode(name: str, content: bytes) -> str:
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name}: the gzip data is cut short or damaged ({error}).") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def entries(text: str) -> Iterator[str]:
    """One to a line, without blank lines and `# comments`."""
    return (entry for line in text.splitlines() if (entry := line.strip()) and not entry.startswith("#"))


def read_words(files: Files, language: str) -> list[str]:
    """Lines, a JSON list, or a JSON object with a list for each language."""
    words: list[str] = []
    languages: dict[str, None] = {}
    for name, content in files:
        text = decode(name, content)
        found = _parse(name, text) if _suffix(name) == "json" else list(entries(text))
        if isinstance(found, dict):
            languages |= dict.fromkeys(found)
            found = found if language == "all" else found.get(language)
        words += strings_in(found)
    if languages and language not in ("all", *languages):
        raise Mistake(unknown_name_message("language in the list", language, languages), "lang")
    return words


def read_records(name: str, content: bytes) -> Iterator[tuple[str, Any]]:
    """Each with its place: the rows of Parquet, JSON Lines, JSON, CSV or TSV, or else the lines of a text."""
    if content.startswith(b"PAR1"):
        import polars as pl

        try:
            rows = pl.read_parquet(content).iter_rows(named=True)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{name}: this Parquet file cannot be read: {error}") from None
        return ((f"{name}:{number}", row) for number, row in enumerate(rows, 1))
    text, suffix = decode(name, content), _suffix(name)
    if suffix in ("csv", "tsv"):
        return _read_table(name, text, suffix)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    has_objects = len(lines) > 1 and all(line.startswith("{") for _, line in lines[:2])
    if suffix in ("jsonl", "ndjson") or (has_objects and suffix != "txt"):
        return ((f"{name}:{number}", _parse(name, line, number)) for number, line in lines)
    if suffix == "json":
        whole = _parse(name, text)
        return iter(
            [(f"{name}[{n}]", row) for n, row in enumerate(whole)] if isinstance(whole, list) else [(name, whole)]
        )
    return ((f"{name}:{number}", line) for number, line in lines)


def _read_table(name: str, text: str, suffix: str) -> Iterator[tuple[str, Any]]:
    """The first row names the fields, and is a record too, because many evaluation sets have no header."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    dialect: dict[str, Any] = {"strict": True} if suffix == "csv" else {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    table, header = csv.reader(io.StringIO(text, newline=""), **dialect), list[str]()
    try:
        for row in table:
            record = defaultdict(list)
            for field, cell in zip(chain(header, repeat("")), row, strict=False):
                record[field].append(cell)
            yield f"{name}:{table.line_num}", record
            header = header or row
    except csv.Error as error:
        raise UserError(f"{name}:{table.line_num}: this is not valid CSV: {error}. Check the quotes above.") from None


def strings_in(value: Any, fields: tuple[str, ...] = ()) -> Iterator[str]:
    """At any depth. With `fields`, only those under a key of one of these names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from strings_in(item, () if key in fields else fields)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, fields)
    elif isinstance(value, str) and not fields:
        yield value.encode(errors="replace").decode()  # JSON can carry half a surrogate.


def _suffix(name: str) -> str:
    return name.lower().removesuffix(".gz").rpartition(".")[2]


def _parse(name: str, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{name}:{first_line + error.lineno - 1}: this is not valid JSON: {error.msg}.") from None
