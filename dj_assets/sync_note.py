"""A small file beside Dagster's database, which records that the database shows all of a recipe as up to date.

With this note, a `dj-assets run` that finds nothing to do knows that the UI agrees, and need not import Dagster. The
note holds a *state*: a hash of the recipe and its published versions. `home` is the folder of the Dagster instance.
"""

from pathlib import Path

from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_name


def is_synced(home: Path, file: RecipeFile, state: str) -> bool:
    """Return whether Dagster is known to show the recipe as up to date in this state."""
    path = _note_path(home, file)
    return path.exists() and path.read_text() == state


def remember_sync(home: Path, file: RecipeFile, state: str) -> None:
    """Record that Dagster shows the recipe as up to date in this state."""
    _note_path(home, file).write_text(state)


def forget_sync(home: str | Path, file: RecipeFile) -> None:
    """Remove the note, because Dagster may be about to show something as stale or failed."""
    path = _note_path(home, file)
    if path.exists():  # On a read-only disk, unlinking fails even if there is no such file.
        path.unlink(missing_ok=True)


def _note_path(home: str | Path, file: RecipeFile) -> Path:
    return Path(home, f".dj-assets-synced-{hash_name(str(file.path)):016x}")
