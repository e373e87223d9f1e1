"""Speeds up Dagster's SQLite databases, by replacing methods on one storage object for the length of a `with` block.

For each event, Dagster creates engines, opens and closes connections, and asks the database which tables and columns it
has. That is most of an event's cost. Committing and closing also sync the disk, and that sync waits behind the
gigabytes that a run has written. The results in the output folder are the truth and this database only a view of them,
so nothing is lost if a power cut takes the last events.

Dagster keeps one database file for each run and one index for all runs, and calls each file a *shard*. These have
nothing to do with a dataset's shards.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import dagster as dg
import sqlalchemy
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.runs import SqliteRunStorage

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
def fast_run_storage(instance: dg.DagsterInstance) -> Iterator[None]:
    """Keep the connection to the database of runs open. It does nothing to an instance that does not use SQLite."""
    storage = instance.run_storage
    if not isinstance(storage, SqliteRunStorage):
        yield
        return
    lock = threading.RLock()
    with _connect_without_syncing(storage._conn_string) as connection:

        @contextmanager
        def transaction() -> Iterator[sqlalchemy.Connection]:
            with lock, nullcontext() if connection.in_transaction() else connection.begin():
                yield connection

        with _replaced_methods(storage, {"connect": transaction}):
            yield


@contextmanager
def _connect_without_syncing(url: str) -> Iterator[sqlalchemy.Connection]:
    """Open a database that has a write-ahead log, as Dagster's do. A power cut can lose commits, but not damage it."""
    options = {"timeout": BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
    engine = sqlalchemy.create_engine(url, connect_args=options, poolclass=sqlalchemy.NullPool)
    # The last connection to close would move the log into the database and sync both. A read-only one cannot.
    read_only_uri = f"{Path(str(engine.url.database)).absolute().as_uri()}?mode=ro"
    reader = sqlite3.connect(read_only_uri, BUSY_TIMEOUT_SECONDS, check_same_thread=False, uri=True)
    with closing(reader), engine.connect() as connection:
        with connection.begin():
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        reader.execute("PRAGMA schema_version").fetchall()  # It counts as open only once it has read.
        yield connection


@contextmanager
def fast_database_creation(home: Path) -> Iterator[None]:
    """Create the tables of a new database in Dagster's home without syncing, as it has nothing to lose yet.

    Dagster would sync the disk four times for each table and index: some 500 times for a new home.
    """

    def skip_syncs_if_new(connection: object, _record: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        _, _, file_name = connection.execute("PRAGMA database_list").fetchall()[0]
        if Path(file_name).is_relative_to(home.resolve()) and Path(file_name).stat().st_size == 0:
            connection.execute("PRAGMA synchronous = OFF")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", skip_syncs_if_new)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", skip_syncs_if_new)


def begin_log_of_runless_events(instance: dg.DagsterInstance) -> None:
    """Make the first write to that shard, which has to sync, before a run has given the disk much to do."""
    storage = instance.event_log_storage
    if isinstance(storage, SqliteEventLogStorage):
        with storage.run_connection(RUNLESS_RUN_ID) as connection:
            version = connection.exec_driver_sql("PRAGMA user_version").scalar()
            connection.exec_driver_sql(f"PRAGMA user_version = {version}")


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
def _replaced_methods(storage: object, replacements: Mapping[str, object]) -> Iterator[None]:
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
                url = self._storage.conn_string_for_shard(shard)
                self._connections[shard] = self.enter_context(_connect_without_syncing(url))
            connection = self._connections[shard]
            with connection.begin():
                yield connection

    def has_index_columns(self, connection: sqlalchemy.Connection) -> bool:
        if self._has_index_columns is None:
            self._has_index_columns = self._original_has_index_columns(connection)
        return self._has_index_columns
