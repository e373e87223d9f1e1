"""A note beside Dagster's database, that it shows all of a recipe as fresh.

With it, a `dj-assets run` that finds nothing to do need not import Dagster to know that the UI agrees.
"""

from pathlib import Path

from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_name


def _path(home: str | Path, file: RecipeFile) -> Path:
    return Path(home, f".dj-assets-synced-{hash_name(str(file.path)):016x}")


def is_synced(home: Path, file: RecipeFile, state: str) -> bool:
    """`state` stands for the recipe and its results."""
    path = _path(home, file)
    return path.exists() and path.read_text() == state


def remember_sync(home: Path, file: RecipeFile, state: str) -> None:
    _path(home, file).write_text(state)


def forget_sync(home: str | Path, file: RecipeFile) -> None:
    path = _path(home, file)
    if path.exists():  # Where there is none, the folder may be read-only.
        path.unlink(missing_ok=True)
