"""Makes Dagster's SQLite storage cheap for the length of one run.

It opens a connection for each event. Closing the last connection to a database folds its log back in and syncs the
disk, where that waits behind the gigabytes that the run is writing. The store is the truth and this database a view,
so losing its last events to a power cut costs nothing.

It also makes an engine for each event, which compiles each statement anew, and reads its migrations for each database.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log


@contextmanager
def cheap_sqlite() -> Iterator[None]:
    held: set[str] = set()

    def on_connect(connection: object, record: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        path = connection.execute("PRAGMA database_list").fetchone()[2]
        if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
            connection.execute("PRAGMA synchronous = NORMAL")  # With a log, this cannot corrupt the database.
            if path not in held:
                held.add(path)
                idle = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
                idle.execute("PRAGMA schema_version").fetchall()  # A connection opens its file on first use.

    with ExitStack() as stack:
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", on_connect)
        stack.callback(sqlalchemy.event.remove, sqlalchemy.Engine, "connect", on_connect)
        stack.enter_context(_reusing(sqlite_event_log, "create_engine", lambda url: url))
        stack.enter_context(_reusing(ScriptDirectory, "from_config", lambda c: c.get_main_option("script_location")))
        yield


@contextmanager
def _reusing(owner: object, name: str, key_of: Callable[[Any], Hashable]) -> Iterator[None]:
    """Has a function give its earlier result for a like first argument. A release that lacks it is only slower."""
    if name not in vars(owner):
        yield
        return
    original, make, made = vars(owner)[name], getattr(owner, name), dict[Hashable, Any]()

    def reuse(first: Any, *arguments: Any, **options: Any) -> Any:
        if (key := key_of(first)) not in made:
            made[key] = make(first, *arguments, **options)
        return made[key]

    setattr(owner, name, reuse)
    try:
        yield
    finally:
        setattr(owner, name, original)
