"""Stored results. A *result* is what a step computed: some files, and a small JSON *record* that names them.

The record's path holds the result's *fingerprint*, a hash of everything that the result depends on. The record is
written after the files, so a result either exists whole or not at all, and writers need no lock. It also has each
file's *stamp*, a string that changes whenever the file may have. `folder` is always the output folder.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from dj_assets.store.hashing import hash_file
from dj_assets.store.notes import FORMAT, FORMAT_WITH_BUNDLES, FORMAT_WITH_OVERLAYS, read_note, write_note
from dj_resources.storage import Entry, Folder

RECORDS = ".work/records"
TABLE_ITEMS = {FORMAT: 4, FORMAT_WITH_OVERLAYS: 5, FORMAT_WITH_BUNDLES: 6}
"""How many of a table's fields each format of a record has."""

Facts = TypeVar("Facts", bound=Mapping[str, object])


class Blob(NamedTuple):
    """A file in the output folder."""

    path: str
    """Its path, relative to the output folder."""
    size: int
    """Its size in bytes."""
    digest: str = ""
    """The hash of its bytes. Some records of format 1 have none."""


class Overlay(NamedTuple):
    """Columns and fields that a step added to the rows of a table, in a file of their own."""

    stream: Blob
    """An Arrow IPC stream with a row for each row that the table had then."""
    skip: Blob | None
    """What the table skipped then."""


class Table(NamedTuple):
    """Stored rows. A table that is made from another shares its file, and lists the rows to skip and what to add."""

    digest: str = ""
    """A hash of the rows' values, which does not depend on the batches that they were written in."""
    rows: int = 0
    """How many rows the table has, not counting those that it skips."""
    stream: Blob | None = None
    """The file with the rows, as an Arrow IPC stream. It is None if the table has no rows."""
    skip: Blob | None = None
    """The file that lists the positions of the stream's rows that are not in this table. It is None if all are."""
    overlays: tuple[Overlay, ...] = ()
    """What is added to the stream's rows when they are read, in order."""
    byte_range: tuple[int, int] | None = None
    """Where its stream starts and ends in `stream`, if that file is a bundle of many tables. It then skips nothing."""

    def blobs(self) -> list[Blob]:
        blobs = [self.stream, self.skip]
        for overlay in self.overlays:
            blobs += overlay
        return list(filter(None, blobs))


EMPTY_TABLE = Table()


@dataclass(slots=True)
class Result:
    """What a step computed for a whole dataset, or for one piece: one of the parts that a source is cut into."""

    rows: int = 0
    rejected: int = 0
    """How many rows the step set aside."""
    tables: dict[str, Table] = field(default_factory=dict)
    files: dict[str, Blob] = field(default_factory=dict)
    facts: Mapping[str, object] = field(default_factory=dict)
    """Small values that are kept in the record itself, as JSON. The step's `facts_type` says what they are."""

    def facts_as(self, facts_type: type[Facts]) -> Facts:
        """Return the facts, typed as the step that wrote them declares."""
        return cast(Facts, self.facts)

    def table(self, name: str = "rows") -> Table:
        """Return the table of this name, or an empty table if there is none: a table without rows is not stored."""
        return self.tables.get(name, EMPTY_TABLE)

    def blobs(self) -> list[Blob]:
        """Return each of its files once, however many tables share it."""
        blobs = list(self.files.values())
        for table in self.tables.values():
            blobs += table.blobs()
        return list(dict.fromkeys(blobs))


def record_path(stage: str, fingerprint: str) -> str:
    return f"{RECORDS}/{stage}/{fingerprint}.json"


def save_result(folder: Folder, stage: str, fingerprint: str, result: Result) -> None:
    """Write a result's record. It notes each file's stamp, so that a later run can tell if the file was touched."""
    write_record(folder, stage, fingerprint, result, stamps_of(folder, result.blobs()))


def write_record(folder: Folder, stage: str, fingerprint: str, result: Result, stamps: Mapping[str, str]) -> None:
    write_note(folder, record_path(stage, fingerprint), record_of(result) | {"stamps": stamps})


def stamps_of(folder: Folder, blobs: Iterable[Blob]) -> dict[str, str]:
    """Return the stamps that these files have now, by their paths."""
    return {blob.path: stamp_of(entry) for blob in blobs if (entry := folder.stat(blob.path))}


def stamp_of(entry: Entry) -> str:
    # A checksum stays the same when another run writes the same file again.
    return entry.checksum_stamp or entry.stamp


def record_of(result: Result) -> dict[str, Any]:
    """Turn a result into a record's JSON, without the stamps."""
    return {
        "format": max(map(_format_of, result.tables.values()), default=FORMAT),
        "rows": result.rows,
        "rejected": result.rejected,
        "tables": {name: table[: TABLE_ITEMS[_format_of(table)]] for name, table in result.tables.items()},
        "files": result.files,
        "facts": result.facts,
    }


def load_result(folder: Folder, stage: str, fingerprint: str) -> Result | None:
    """Return the result with this fingerprint, or None if it was never made or one of its files is lost or damaged.

    Only files with a new stamp are read to check them. The results of steps are loaded through `StoredResults`.
    """
    record = read_note(folder, record_path(stage, fingerprint))
    if record is None:
        return None
    result = result_of(record)
    stamps = record.get("stamps", {})
    touched = []
    for blob in result.blobs():
        entry = folder.stat(blob.path)
        if entry is None or entry.size != blob.size:
            return None
        if blob.digest and not entry.matches_stamp(stamps.get(blob.path, "")):
            touched.append(blob)
    if not all(is_intact(folder, blob) for blob in touched):
        return None
    return result


def result_of(record: dict[str, Any]) -> Result:
    """Turn a record's JSON into a result."""
    tables = {name: _table_of(*items) for name, items in record["tables"].items()}
    files = {name: Blob(*blob) for name, blob in record["files"].items()}
    return Result(record["rows"], record["rejected"], tables, files, record["facts"])


def _format_of(table: Table) -> int:
    if table.byte_range:
        return FORMAT_WITH_BUNDLES
    return FORMAT_WITH_OVERLAYS if table.overlays else FORMAT


def _table_of(digest: str, rows: int, stream: Any, skip: Any, overlays: Any = (), byte_range: Any = None) -> Table:
    if byte_range:
        return Table(digest, rows, Blob(*stream), byte_range=tuple(byte_range))
    parsed_overlays = tuple(Overlay(Blob(*added), _optional_blob(skipped)) for added, skipped in overlays)
    return Table(digest, rows, _optional_blob(stream), _optional_blob(skip), parsed_overlays)


def _optional_blob(items: Any) -> Blob | None:
    return Blob(*items) if items else None


def is_intact(folder: Folder, blob: Blob) -> bool:
    """Read a file, and return whether it has the size and the hash that it was written with."""
    if folder.size(blob.path) != blob.size:
        return False
    with folder.open(blob.path, blob.size) as file:
        return hash_file(file) == blob.digest
