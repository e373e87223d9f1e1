"""Speeds up Dagster's SQLite event log, by replacing methods on one storage object for the length of a `with` block.

For each event, Dagster creates engines, opens and closes connections, and asks the database which tables and columns it
has. That is most of an event's cost. Closing the last connection also syncs the disk, and that sync waits behind the
gigabytes that a run is writing. The results in the output folder are the truth and this database only a view of them,
so nothing is lost if a power cut takes the last events.

Dagster keeps one database file for each run and one index for all runs, and calls each file a *shard*. These have
nothing to do with a dataset's shards.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage

BUSY_TIMEOUT_SECONDS = 60
SCHEMA_QUERIES = ("has_table", "has_asset_key_col", "has_secondary_index")
"""Methods of the storage whose answers cannot change while we use it."""


@contextmanager
def fast_event_log(instance: dg.DagsterInstance) -> Iterator[None]:
    """Keep the event log's connections open, and remember its schema.

    It does nothing inside another such block, or to an instance that does not use SQLite.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage) or "_connect" in vars(storage):
        yield
        return
    with _OpenConnections(storage) as connections:
        replacements: dict[str, object] = {name: cache(getattr(storage, name)) for name in SCHEMA_QUERIES}
        replacements["_connect"] = connections.transaction
        replacements["_has_asset_key_index_cols_on_connection"] = connections.has_index_columns
        with _replaced_methods(storage, replacements):
            yield


@contextmanager
def batched_events(instance: dg.DagsterInstance) -> Iterator[None]:
    """Store the events of the block together when it ends, in one transaction for each database.

    It is only for the materializations of one asset in one run, and the events that plan them. None of them becomes
    the asset's latest materialization, so one more has to be reported after the block.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage):
        yield
        return
    events: list[dg.EventLogEntry] = []
    with _replaced_methods(storage, {"store_event": events.append}):
        yield
    if events:
        _store_events(storage, events)


def _store_events(storage: SqliteEventLogStorage, events: list[dg.EventLogEntry]) -> None:
    rows = [storage._event_to_row(event) for event in events]
    insert = SqlEventLogStorageTable.insert()
    with storage.run_connection(events[0].run_id) as connection:
        connection.execute(insert, rows)
    with storage.index_connection() as connection:
        event_ids = [connection.execute(insert, row).lastrowid for row in rows]
        storage._store_asset_event_tags(connection, events, event_ids)


@contextmanager
def _replaced_methods(storage: SqliteEventLogStorage, replacements: Mapping[str, object]) -> Iterator[None]:
    vars(storage).update(replacements)
    try:
        yield
    finally:
        for name in replacements:
            del vars(storage)[name]


class _OpenConnections(ExitStack):
    """Holds one connection to each shard that has been used, and closes them all on exit."""

    def __init__(self, storage: SqliteEventLogStorage) -> None:
        super().__init__()
        self._storage = storage
        self._original_connect = storage._connect
        self._original_has_index_columns = storage._has_asset_key_index_cols_on_connection
        self._connections: dict[str, sqlalchemy.Connection] = {}
        self._has_index_columns: bool | None = None

    @contextmanager
    def transaction(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in self._connections:
            with self._original_connect(shard):  # This creates the database if it is new.
                pass
        with self._storage._db_lock:
            if shard not in self._connections:
                self._connections[shard] = self._open(shard)
            connection = self._connections[shard]
            with connection.begin():
                yield connection

    def has_index_columns(self, connection: sqlalchemy.Connection) -> bool:
        if self._has_index_columns is None:
            self._has_index_columns = self._original_has_index_columns(connection)
        return self._has_index_columns

    def _open(self, shard: str) -> sqlalchemy.Connection:
        options = {"timeout": BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
        engine = sqlalchemy.create_engine(self._storage.conn_string_for_shard(shard), connect_args=options)
        self.callback(engine.dispose)
        connection = self.enter_context(engine.connect())
        with connection.begin():
            # Dagster turns on the write-ahead log, with which NORMAL syncs less than the default and is still safe.
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        return connection
