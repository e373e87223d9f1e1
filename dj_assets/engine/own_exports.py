"""Keeps the files that a recipe's `export.file` wrote out of the recipe's own sources.

A run refuses an `export.file` that a source's path plainly covers. A link inside the source can still lead to one.
"""

import posixpath

from dj_assets.engine.path_patterns import canonical_location
from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json
from dj_assets.store.notes import read_note
from dj_resources.storage import Folder


def export_note_path(export_file: str) -> str:
    """Return the path, in the output, of the note that lists the files last written for this value of `export.file`."""
    return f".exported/{hash_json(export_file)}.json"


def without_own_exports(
    files: list[SourceFile], recipe_file: RecipeFile, output: Folder
) -> tuple[list[SourceFile], list[str]]:
    """Return the files that no run of the recipe has exported, and a warning if there were others.

    A file of the user's that `export.file` merely names stays in the list, which protects it from being overwritten.
    """
    exported = _exported_locations(recipe_file, output)
    if not exported:
        return files, []
    names = {posixpath.basename(location) for location in exported}

    def is_exported(file: SourceFile) -> bool:
        may_be = file.entry.is_symlink or posixpath.basename(file.entry.path) in names
        return may_be and canonical_location(file.folder.locate(file.entry.path)) in exported

    skipped = dict.fromkeys(filter(is_exported, files))
    if len(skipped) in (0, len(files)):  # A source cannot be left empty. The export step reports that clash.
        return files, []
    others = f" The same goes for {len(skipped) - 1:,} more." if len(skipped) > 1 else ""
    warning = (
        f"{next(iter(skipped)).label} is skipped, because the recipe's own export.file wrote it.{others}"
        " Export elsewhere, or put it in source.exclude."
    )
    return [file for file in files if file not in skipped], [warning]


def _exported_locations(recipe_file: RecipeFile, output: Folder) -> set[str]:
    locations = set()
    for dataset in recipe_file.recipe.datasets.values():
        if not dataset.export.file:
            continue
        note = read_note(output, export_note_path(dataset.export.file)) or {}
        directory = posixpath.dirname(recipe_file.locate(dataset.export.file))
        for name in note.get("files", ()):
            locations.add(canonical_location(f"{directory}/{name}"))
    return locations
