"""Makes Dagster's SQLite event log cheap for a while.

For each event, Dagster makes engines, opens and closes connections, and asks the database which tables and columns it
has. That is most of the cost. Closing the last connection also syncs the disk, where that waits behind the
gigabytes that a run is writing. The store is the truth and this database a view, so losing its last events to a power
cut costs nothing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import dagster as dg
import sqlalchemy
from alembic.config import Config
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage

BUSY_SECONDS = 60
SCHEMA_QUESTIONS = ("has_table", "has_asset_key_col", "has_secondary_index")


@contextmanager
def cheap_sqlite(instance: dg.DagsterInstance) -> Iterator[None]:
    """It changes this one instance, and does nothing to one with another kind of storage."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage) or "_connect" in vars(storage):
        yield
        return
    connect_anew, has_columns = storage._connect, storage._has_asset_key_index_cols_on_connection
    connections: dict[str, sqlalchemy.Connection] = {}
    answers: list[bool] = []

    def open_connection(shard: str) -> sqlalchemy.Connection:
        options = {"timeout": BUSY_SECONDS, "check_same_thread": False}
        engine = sqlalchemy.create_engine(storage.conn_string_for_shard(shard), connect_args=options)
        stack.callback(engine.dispose)
        connection = stack.enter_context(engine.connect())
        with connection.begin():
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")  # With Dagster's log, this cannot corrupt it.
        return connection

    @contextmanager
    def connect(shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in connections:
            with connect_anew(shard):  # This creates the database, if it is new.
                pass
        with storage._db_lock:
            if shard not in connections:
                connections[shard] = open_connection(shard)
            with connections[shard].begin():
                yield connections[shard]

    def has_columns_once(connection: Any) -> bool:
        if not answers:
            answers.append(has_columns(connection))
        return answers[0]

    with ExitStack() as stack:
        replacements = {
            "_connect": connect,
            "_has_asset_key_index_cols_on_connection": has_columns_once,
            **{name: cache(getattr(storage, name)) for name in SCHEMA_QUESTIONS},
        }
        vars(storage).update(replacements)
        try:
            yield
        finally:
            for name in replacements:
                del vars(storage)[name]


@contextmanager
def in_one_transaction(instance: dg.DagsterInstance) -> Iterator[None]:
    """Stores together the materializations of one asset in one run, and the events that plan them.

    None of them becomes the asset's latest, so another materialization has to follow.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage):
        yield
        return
    events: list[dg.EventLogEntry] = []
    vars(storage)["store_event"] = events.append
    try:
        yield
    finally:
        del vars(storage)["store_event"]
    if not events:
        return
    rows, insert = list(map(storage._event_to_row, events)), SqlEventLogStorageTable.insert()
    with storage.run_connection(events[0].run_id) as connection:
        connection.execute(insert, rows)
    with storage.index_connection() as connection:
        ids = [connection.execute(insert, row).lastrowid for row in rows]
        storage._store_asset_event_tags(connection, events, ids)


@contextmanager
def reusing_migrations() -> Iterator[None]:
    """Dagster reads all its migration scripts for each database that it opens. This changes the whole process."""
    original, read = vars(ScriptDirectory)["from_config"], ScriptDirectory.from_config
    by_location: dict[str | None, ScriptDirectory] = {}

    def read_once(config: Config) -> ScriptDirectory:
        location = config.get_main_option("script_location")
        if location not in by_location:
            by_location[location] = read(config)
        return by_location[location]

    ScriptDirectory.from_config = read_once  # type: ignore[method-assign]
    try:
        yield
    finally:
        ScriptDirectory.from_config = original  # type: ignore[method-assign]
