"""Writes the data loader Energon's `index.sqlite` from the positions that were noted while the shards were written.

A shard is a tar file, and a sample is the files in it, called parts, that share a key. Positions are in bytes.

A shard's positions are a table with one row for each sample:

- `_key`, and the sample's `start` and `size` in the tar;
- `part_starts` and `part_sizes`, for the parts that every sample has, such as `txt` and `json`;
- `media`, a JSON list of any further parts, each with its name, its offset from `start`, and its size.
"""

import json
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
"""SQLite keeps this text in the file, so its layout is part of the published bytes."""
PRAGMAS = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
"""A file that is left unfinished is never used, so it needs no journal. A negative cache size is in KiB."""
ROWS_PER_INSERT = 1024
"""Inserting many rows with one statement keeps Python's share of the work small. The file's bytes depend on this."""
MAX_PENDING_GROUPS = 4

Statement = tuple[str, list[object]]
"""SQL, and the values for its placeholders."""


def write_index(path: Path, positions_by_shard: Iterable[Iterable[pa.RecordBatch]], parts: Sequence[str]) -> None:
    """Write the index of some shards. `parts` names the parts that every sample has.

    SQLite has only one writer, and the order of the rows shapes the file's bytes. So one thread inserts them all, while
    this one reads the positions and prepares the next statements.
    """
    with closing(sqlite3.connect(path, check_same_thread=False)) as database, ThreadPoolExecutor(1) as writer:

        def execute(statements: Sequence[Statement]) -> None:
            for sql, values in statements:
                database.execute(sql, values)

        database.executescript(PRAGMAS + TABLES)
        pending: deque[Future[None]] = deque()
        for shard_number, batches in enumerate(positions_by_shard):
            first_sample = 0
            for positions in _in_groups(batches):
                statements = list(_insert_samples(shard_number, first_sample, positions, parts))
                pending.append(writer.submit(execute, statements))
                first_sample += positions.num_rows
                if len(pending) > MAX_PENDING_GROUPS:
                    pending.popleft().result()
        for future in pending:
            future.result()
        database.commit()


def _in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows `ROWS_PER_INSERT` at a time, wherever the batches end."""
    # `in_multiples` takes batches with labels, which are not needed here.
    for _, batch in in_multiples((("", batch) for batch in batches), ROWS_PER_INSERT):
        for start in range(0, batch.num_rows, ROWS_PER_INSERT):
            yield batch.slice(start, ROWS_PER_INSERT)


def _insert_samples(
    shard_number: int, first_sample: int, positions: pa.RecordBatch, parts: Sequence[str]
) -> Iterator[Statement]:
    """Yield the statements that add consecutive samples of one shard, and their parts."""

    def flat_column(name: str) -> list[int]:
        values: list[int] = arrays.to_numpy(positions[name]).ravel().tolist()
        return values

    sample_numbers = range(first_sample, first_sample + positions.num_rows)
    keys = positions["_key"].to_pylist()
    starts = flat_column("start")
    yield from _insert("samples", shard_number, [keys, sample_numbers, starts, flat_column("size")])

    sample_of_each_part = np.arange(sample_numbers.start, sample_numbers.stop).repeat(len(parts)).tolist()
    part_names = list(parts) * positions.num_rows
    part_columns = [sample_of_each_part, part_names, flat_column("part_starts"), flat_column("part_sizes")]
    yield from _insert("sample_parts", shard_number, part_columns)

    if arrays.has_content(positions, "media"):
        media_rows = []
        for number, start, media in zip(sample_numbers, starts, positions["media"].to_pylist(), strict=True):
            for name, offset, size in json.loads(media or b"[]"):
                media_rows.append((number, name, start + offset, size))
        yield from _insert("sample_parts", shard_number, list(zip(*media_rows, strict=True)))


def _insert(table: str, shard_number: int, columns: Sequence[Sequence[object]]) -> Iterator[Statement]:
    """Yield the statements that add rows to a table. A row is the shard's number, and one value from each column."""
    width = len(columns)
    row_count = len(columns[0])
    values_by_row: list[object] = [None] * (width * row_count)
    for position, column in enumerate(columns):
        values_by_row[position::width] = column

    row_placeholders = f"({','.join('?' * width)})"
    inserted = 0
    while inserted < row_count:
        # Each length of statement is parsed once and then cached, so only a few lengths are used.
        count = min(ROWS_PER_INSERT, _largest_power_of_two_up_to(row_count - inserted))
        placeholders = ",".join([row_placeholders] * count)
        values = values_by_row[inserted * width : (inserted + count) * width]
        yield f"INSERT INTO {table} SELECT ?, * FROM (VALUES {placeholders})", [shard_number, *values]
        inserted += count


def _largest_power_of_two_up_to(number: int) -> int:
    return 1 << (number.bit_length() - 1)
