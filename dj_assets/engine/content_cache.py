"""Keeps what is slow to compute from a text or an image, such as its embedding, by a hash of that content.

A step's result for a piece is stale as a whole once any of the piece's rows changes. This lets the step reuse its work
on the other rows, and the work of the steps before it. No result depends on whether a cache exists.

A piece's cache is a table with the columns `content` and `value`. Two records point to it, which are named after the
piece's first file and its last. New and deleted files move the bounds of pieces, and a piece still finds those records
of the earlier ones that are named after any of its files.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dj_assets.engine.pieces import Piece
from dj_assets.io.source_file import Span
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result, Table, load_result, record_path, save_result
from dj_resources.compute import read_ahead

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext

CACHE_KIND = "content_cache"
ROWS_PER_BATCH = 4096


def cache_records(name: Any, piece: Piece) -> list[str]:
    """Return the paths of the records of a piece's cache, for `Step.extra_records`."""
    return [record_path(CACHE_KIND, address) for address in _end_addresses(name, piece)]


def _address(name: Any, piece: Piece, span: Span) -> str:
    return hash_json([name, piece.unpooled.dataset, span.file.id, span.number])


def _end_addresses(name: Any, piece: Piece) -> list[str]:
    spans = piece.unpooled.spans
    return list(dict.fromkeys(_address(name, piece, span) for span in (spans[0], spans[-1])))


class ContentCache:
    """One task's cache, which its threads may share.

    `name` is JSON that has all that the values depend on, and whose they are. `other_names` are those of earlier
    steps' caches that have the same kind of values.
    """

    def __init__(self, task: TaskContext, piece: Piece, name: Any, other_names: Sequence[Any] = ()) -> None:
        self._task = task
        self._piece = piece
        self._name = name
        self._other_names = other_names
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    def get(self, key: bytes) -> bytes | None:
        query = "UPDATE entries SET is_used = 1 WHERE content = ? RETURNING value"
        with self._lock:
            rows = self._connect().execute(query, (key,)).fetchall()
        return rows[0][0] if rows else None

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            self._connect().execute("INSERT OR REPLACE INTO entries VALUES (?, ?, 1)", (key, value))

    def save(self) -> None:
        """Store the values that this task has used, in place of the piece's earlier ones."""
        import pyarrow as pa

        from dj_assets.columnar.arrays import from_bytes
        from dj_assets.store.tables import TableWriter

        if self._database is None:
            return
        cursor = self._database.execute("SELECT content, value FROM entries WHERE is_used ORDER BY content")
        with TableWriter(self._task.output) as writer:
            while rows := cursor.fetchmany(ROWS_PER_BATCH):
                keys, values = zip(*rows, strict=True)
                writer.write(pa.record_batch({"content": from_bytes(keys), "value": from_bytes(values)}))
            self.point_to(writer.finish())

    def point_to(self, table: Table) -> None:
        """Make a table of the task's own the piece's cache. It may have more columns, and empty values."""
        for address in _end_addresses(self._name, self._piece):
            save_result(self._task.output, CACHE_KIND, address, Result(table.rows, tables={"rows": table}))

    def _connect(self) -> sqlite3.Connection:
        if self._database is None:
            # An unnamed database moves to a temporary file once it outgrows its cache.
            database = sqlite3.connect("", check_same_thread=False)
            self._task.callback(database.close)
            database.execute("CREATE TABLE entries (content BLOB PRIMARY KEY, value BLOB, is_used INTEGER)")
            for table in self._earlier_tables():
                for batch in self._task.read(table, "content", "value"):
                    rows = zip(batch["content"].to_pylist(), batch["value"].to_pylist(), strict=True)
                    with_values = (row for row in rows if row[1])
                    database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, 0)", with_values)
            self._database = database
        return self._database

    def _earlier_tables(self) -> list[Table]:
        output = self._task.output
        piece = self._piece
        addresses = [_address(self._name, piece, span) for span in piece.unpooled.spans]
        addresses += [_end_addresses(name, piece)[0] for name in self._other_names]
        results = read_ahead(lambda each: load_result(output, CACHE_KIND, each), addresses, output.parallel_requests)
        return list(dict.fromkeys(result.table() for result in results if result))
