"""Which files a source names, and in what order."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from dj_assets.engine.path_patterns import PathPattern, path_matches, resolve_links
from dj_assets.io.source_file import SourceFile
from dj_assets.recipe import RecipeFile
from dj_assets.settings import Place
from dj_assets.store.hashing import hash_name
from dj_resources.errors import UserError
from dj_resources.storage import Folder, Storage

DIGITS = re.compile("([0-9]+)")


class NotReady(UserError):
    """No folder of a source has its marker yet."""


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts day_2 before day_10."""
    parts: list[Any] = DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def list_source(recipe: RecipeFile, dataset: str, storage: Storage) -> list[SourceFile]:
    source, place = recipe.recipe.source(dataset), ("datasets", dataset, "source")
    files = list_paths(recipe, source.path, (*place, "path"), storage)
    if source.exclude or source.ready:
        files = [file for file in files if not any(_excludes(pattern, file) for pattern in source.exclude)]
        files = [file for file in files if posixpath.basename(file.name) != source.ready]
        if not files:
            raise recipe.error("this leaves no file. Narrow it.", *place, "exclude")
    if source.ready and not (files := _marked(files, source.ready)):
        raise NotReady(str(recipe.error(f'no folder has "{source.ready}" yet, so no file is read.', *place, "ready")))
    return files


def _marked(files: Sequence[SourceFile], marker: str) -> list[SourceFile]:
    """Those with the marker in their folder, or in one above it within the source."""

    @cache
    def is_marked(folder: Folder, path: str) -> bool:
        return bool(folder.stat(posixpath.join(path, marker)) or (path and is_marked(folder, posixpath.dirname(path))))

    return [file for file in files if is_marked(file.folder, posixpath.dirname(file.entry.path))]


def matches_file(pattern: str, file: SourceFile) -> bool:
    """A pattern names a file by any run of whole parts of its path, so `day_23` and `valid/` both work."""
    pattern, name = _to_compare(pattern, file)
    return f"/{pattern}/" in f"/{name}/" or fnmatchcase(f"/{name}/", f"*/{pattern}/*")


def _excludes(pattern: str, file: SourceFile) -> bool:
    """The same, but `*` stops at a slash, as it does in a path."""
    wanted, parts = (each.split("/") for each in _to_compare(pattern, file))
    return any(path_matches(wanted, parts[start:], partly=False) for start in range(len(parts)))


def _to_compare(pattern: str, file: SourceFile) -> tuple[str, str]:
    pattern = pattern.removeprefix("./").strip("/")
    # One part alone is not matched against the folders above an absolute source, such as /home/test.
    return pattern, file.label if "/" in pattern else file.name


def list_paths(recipe: RecipeFile, patterns: Sequence[str], setting: Place, storage: Storage) -> list[SourceFile]:
    """A file is named from the recipe's folder. Under absolute paths and URLs, from the folder that those share."""
    output = recipe.locate(recipe.recipe.output).rstrip("/")
    searches = [PathPattern(pattern, recipe, storage) for pattern in patterns]
    elsewhere = [search.place for search in searches if search.is_absolute]
    shared = posixpath.commonpath(elsewhere) if elsewhere else ""
    files: dict[str, SourceFile] = {}
    for index, search in enumerate(searches):
        where: Place = (*setting, *([index] if len(patterns) > 1 else []))
        entries = list(search.matches(output))
        if not entries:
            raise recipe.error(f'no file matches "{patterns[index]}". {search.hint()}', *where)
        start = posixpath.relpath(search.place, shared) if search.is_absolute else posixpath.normpath(search.root)
        for entry in entries:
            name = entry.path if start == "." else f"{start}/{entry.path}"
            label = search.folder.locate(entry.path) if search.is_absolute else name
            file = SourceFile(name, hash_name(name), label, search.folder, entry)
            other = files.setdefault(name, file)
            if other is not file and other.folder.locate(other.entry.path) != search.folder.locate(entry.path):
                message = f"{other.label} and {file.label} would get the same keys."
                raise recipe.error(f"{message} Make the paths all relative, or all absolute.", *where)
    return [files[name] for name in sorted(files, key=natural_order)]


def would_list(recipe: RecipeFile, patterns: Sequence[str], location: str, storage: Storage) -> bool:
    """Whether a new file at a resolved location would be found."""
    output = resolve_links(recipe.locate(recipe.recipe.output)).rstrip("/")
    return any(PathPattern(pattern, recipe, storage).would_match(location, output) for pattern in patterns)
