"""Energon's `index.sqlite`, from the places that were noted while the shards were written."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.columnar.rebatch import in_multiples

TABLES = """
    CREATE TABLE samples (
        tar_file_id INTEGER NOT NULL, sample_key TEXT NOT NULL UNIQUE, sample_index INTEGER NOT NULL,
        byte_offset INTEGER, byte_size INTEGER);
    CREATE TABLE sample_parts (
        tar_file_id INTEGER, sample_index INTEGER, part_name TEXT, content_byte_offset INTEGER,
        content_byte_size INTEGER);
    CREATE INDEX idx_samples_by_tar_and_idx ON samples (tar_file_id, sample_index);
    CREATE INDEX idx_sample_parts_seq ON sample_parts (tar_file_id, sample_index, content_byte_offset);
    CREATE INDEX idx_sample_parts_full
        ON sample_parts (tar_file_id, sample_index, part_name, content_byte_offset, content_byte_size);
"""
# A draft that is cut short is never used, so it needs no journal.
PRAGMAS = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
SAMPLES_AT_ONCE = 1024
"""Many rows to a statement make Python's share of the work small. The number is fixed, since it shapes the file."""


def write_index(path: Path, shards: Iterable[Iterable[pa.RecordBatch]], parts: Sequence[str]) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(PRAGMAS + TABLES)
        for shard, batches in enumerate(shards):
            first = 0
            for _, batch in in_multiples((("", batch) for batch in batches), SAMPLES_AT_ONCE):
                for start in range(0, batch.num_rows, SAMPLES_AT_ONCE):
                    _add_samples(database, shard, first + start, batch.slice(start, SAMPLES_AT_ONCE), parts)
                first += batch.num_rows
        database.commit()


def _add_samples(
    database: sqlite3.Connection, shard: int, first: int, batch: pa.RecordBatch, parts: Sequence[str]
) -> None:
    def column(name: str) -> Sequence[object]:
        values: list[object] = arrays.to_numpy(batch[name]).ravel().tolist()
        return values

    numbers = range(first, first + batch.num_rows)
    _insert(database, "samples", shard, batch["_key"].to_pylist(), numbers, column("start"), column("size"))
    owners, names = np.arange(first, numbers.stop).repeat(len(parts)).tolist(), list(parts) * batch.num_rows
    _insert(database, "sample_parts", shard, owners, names, column("part_starts"), column("part_sizes"))
    if arrays.has_content(batch, "media"):
        samples = zip(numbers, arrays.to_numpy(batch["start"]).tolist(), batch["media"].to_pylist(), strict=True)
        more = [(n, name, start + at, size) for n, start, own in samples for name, at, size in json.loads(own or b"[]")]
        _insert(database, "sample_parts", shard, *zip(*more, strict=True))


def _insert(database: sqlite3.Connection, table: str, shard: int, *columns: Sequence[object]) -> None:
    values: list[object] = [None] * (4 * len(columns[0]))
    for index, column in enumerate(columns):
        values[index::4] = column
    start = 0
    while left := (len(values) - start) // 4:
        count = min(SAMPLES_AT_ONCE, 1 << left.bit_length() - 1)  # Few lengths, because each is parsed only once.
        rows, some = ",".join(["(?,?,?,?)"] * count), values[start : start + 4 * count]
        database.execute(f"INSERT INTO {table} SELECT ?, * FROM (VALUES {rows})", [shard, *some])
        start += 4 * count
