"""Patches Alembic, the migration tool. Unpatched, it rereads all of Dagster's scripts for each new database."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic.config import Config
from alembic.script import ScriptDirectory


@contextmanager
def cached_migration_scripts() -> Iterator[None]:
    """Read each folder of migration scripts only once. The patch applies to the whole process while the block lasts."""
    original_classmethod = vars(ScriptDirectory)["from_config"]
    read_scripts = ScriptDirectory.from_config
    scripts_by_location: dict[str | None, ScriptDirectory] = {}

    def read_scripts_once(config: Config) -> ScriptDirectory:
        location = config.get_main_option("script_location")
        if location not in scripts_by_location:
            scripts_by_location[location] = read_scripts(config)
        return scripts_by_location[location]

    ScriptDirectory.from_config = read_scripts_once  # type: ignore[method-assign]
    try:
        yield
    finally:
        ScriptDirectory.from_config = original_classmethod  # type: ignore[method-assign]
