"""A result is some files, and a record that names them. The record is written last, so it needs no lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dj_assets.store.hashing import hash_file
from dj_assets.store.notes import read_note, write_note
from dj_resources.storage import Folder

RECORDS = ".work/records"


class Blob(NamedTuple):
    """A file in the output folder."""

    path: str
    size: int
    digest: str = ""
    """The hash of its bytes."""


class Table(NamedTuple):
    """Rows: those of an Arrow stream, less the positions that `skip` lists."""

    digest: str = ""
    """A hash of the rows' values, whatever batches they were written in."""
    rows: int = 0
    stream: Blob | None = None
    skip: Blob | None = None


@dataclass
class Result:
    rows: int = 0
    rejected: int = 0
    tables: dict[str, Table] = field(default_factory=dict)
    files: dict[str, Blob] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def table(self, name: str = "rows") -> Table:
        """A table without rows is not stored."""
        return self.tables.get(name, Table())

    def blobs(self) -> Iterator[Blob]:
        yield from self.files.values()
        for table in self.tables.values():
            yield from filter(None, (table.stream, table.skip))


def record_path(stage: str, fingerprint: str) -> str:
    return f"{RECORDS}/{stage}/{fingerprint}.json"


def save_result(folder: Folder, stage: str, fingerprint: str, result: Result) -> None:
    stamps = {blob.path: entry.stamp for blob in result.blobs() if (entry := folder.stat(blob.path))}
    write_note(folder, record_path(stage, fingerprint), vars(result) | {"stamps": stamps})


def load_result(folder: Folder, stage: str, fingerprint: str, refresh: bool = False) -> Result | None:
    """The result with this fingerprint, unless it was never made, or a file of it is lost or damaged.

    Only files that were touched since are read. `refresh` notes that those are whole, so that they are read once.
    """
    if (record := read_note(folder, record_path(stage, fingerprint))) is None:
        return None
    result, stamps, touched = result_of(record), record.get("stamps", {}), []
    for blob in result.blobs():
        if (entry := folder.stat(blob.path)) is None or entry.size != blob.size:
            return None
        if blob.digest and not entry.is_as(stamps.get(blob.path, "")):
            touched.append(blob)
    if not all(is_intact(folder, blob) for blob in touched):
        return None
    if touched and refresh:
        save_result(folder, stage, fingerprint, result)
    return result


def result_of(record: dict[str, Any]) -> Result:
    tables = {
        name: Table(digest, rows, stream and Blob(*stream), skip and Blob(*skip))
        for name, (digest, rows, stream, skip) in record["tables"].items()
    }
    files = {name: Blob(*blob) for name, blob in record["files"].items()}
    return Result(record["rows"], record["rejected"], tables, files, record["facts"])


def is_intact(folder: Folder, blob: Blob) -> bool:
    if folder.size(blob.path) != blob.size:
        return False
    with folder.open(blob.path, blob.size) as file:
        return hash_file(file) == blob.digest
