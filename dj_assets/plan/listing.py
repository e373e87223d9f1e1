"""Which files a source names, and in what order."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, BinaryIO

from dj_assets.recipe import RecipeFile
from dj_assets.settings import Place, quoted
from dj_assets.store.hashing import hash_name
from dj_resources.errors import UserError
from dj_resources.storage import UNREACHABLE, Entry, Folder, Storage, is_url

WILDCARD = re.compile(r"[*?\[]")
DIGITS = re.compile("([0-9]+)")
HIDDEN = (".", "~$", "_committed_", "_started_")
MARKERS = {"_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX", "Thumbs.db", "desktop.ini"}
MARKERS |= {"dataset_infos.json"}
SAVE_TO_DISK_EXTRAS = re.compile(
    r"(^|/)((state|dataset_info|dataset_dict)\.json|cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow)$"
)


class NotReady(UserError):
    """No folder of a source has its marker yet."""


@dataclass(slots=True, eq=False)
class SourceFile:
    name: str
    """Relative, so that a moved project has the same keys and partitions."""
    id: int
    """The hash of the name. Rows carry it as `_file`."""
    label: str
    """What to call it in a message."""
    folder: Folder
    entry: Entry

    @contextmanager
    def open(self, until: int | None = None) -> Iterator[BinaryIO]:
        """Fails on leaving if it is no longer the file that was listed, which also explains a failure to read it."""
        try:
            with self.folder.open(self.entry.path, self.entry.size, until) as stream:
                yield stream
        except (UserError, OSError):
            self._check_unchanged()
            raise
        self._check_unchanged()

    def read(self) -> bytes:
        if (data := self.folder.read_unchanged(self.entry)) is None:
            raise self._changed()
        return data

    def _check_unchanged(self) -> None:
        now = self.folder.stat(self.entry.path)
        if now is None or now.stamp != self.entry.stamp:
            raise self._changed()

    def _changed(self) -> UserError:
        return UserError(f"{self.label} changed while it was being read. Run again when it is complete.")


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


def names_file(pattern: str, file: SourceFile) -> bool:
    """A pattern names a file by any run of whole parts of its path, so `day_23` and `valid/` both work."""
    pattern, name = _to_compare(pattern, file)
    return f"/{pattern}/" in f"/{name}/" or fnmatchcase(f"/{name}/", f"*/{pattern}/*")


def _excludes(pattern: str, file: SourceFile) -> bool:
    """The same, but `*` stops at a slash, as it does in a path."""
    wanted, parts = (each.split("/") for each in _to_compare(pattern, file))
    return any(_match(wanted, parts[start:], partly=False) for start in range(len(parts)))


def _to_compare(pattern: str, file: SourceFile) -> tuple[str, str]:
    pattern = pattern.removeprefix("./").strip("/")
    # One part alone is not matched against the folders above an absolute source, such as /home/test.
    return pattern, file.label if "/" in pattern else file.name


def list_paths(recipe: RecipeFile, patterns: Sequence[str], setting: Place, storage: Storage) -> list[SourceFile]:
    """A file is named from the recipe's folder. Under absolute paths and URLs, from the folder that those share."""
    output = recipe.locate(recipe.recipe.output).rstrip("/")
    searches = [_Search(pattern, recipe, storage) for pattern in patterns]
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


def resolved(location: str) -> str:
    """With links followed."""
    return location if is_url(location) else os.path.realpath(location)


def would_list(recipe: RecipeFile, patterns: Sequence[str], location: str, storage: Storage) -> bool:
    """Whether a new file at a resolved location would be found."""
    output = resolved(recipe.locate(recipe.recipe.output)).rstrip("/")
    return any(_Search(pattern, recipe, storage).would_match(location, output) for pattern in patterns)


class _Search:
    """One path of a source, as a folder without wildcards and a pattern for the parts below it."""

    def __init__(self, pattern: str, recipe: RecipeFile, storage: Storage) -> None:
        self.is_absolute = is_url(pattern) or pattern.startswith(("/", "~"))
        chained = re.fullmatch(r"(\w+://[^\[]*?)::(.+)", pattern)  # As in zip://*.csv::s3://bucket/all.zip
        pattern, inside = (chained[1], f"::{recipe.locate(chained[2])}") if chained else (pattern, "")

        def folder(location: str) -> Folder:
            return storage.folder(
                recipe.locate(re.sub(r":/?$", "://", location) if is_url(pattern) else location) + inside
            )

        parent, leaf = posixpath.split(pattern)
        # A name such as "a[1].jsonl" means itself if there is such a file.
        could_be_file = leaf and (inside or not parent.endswith(":"))
        self._exact = folder(parent or ".").stat(leaf) if could_be_file else None
        parts = pattern.split("/")
        fixed = next((index for index, part in enumerate(parts) if WILDCARD.search(part)), len(parts))
        self.root = (parent if self._exact else "/".join(parts[:fixed])) or ("/" if pattern[0] == "/" else ".")
        self._parts = [part for part in parts[fixed:] if part]
        self.folder = folder(self.root)
        self.place = "/" + self.folder.location.removesuffix(inside).rpartition("://")[2].strip("/")

    def matches(self, output: str) -> Iterator[Entry]:
        if self._exact:
            yield self._exact
            return

        ours = output.removeprefix(self.folder.locate(""))

        def enter(path: str) -> bool:
            parts = path.split("/")
            if parts[-1].startswith(HIDDEN) or parts[-1] in MARKERS or path == ours:
                return False
            return _match(self._parts, parts, partly=True)

        found = [entry for entry in self.folder.walk(enter) if _match(self._parts, entry.path.split("/"), partly=False)]
        for entry in found:
            if entry.stamp == UNREACHABLE:
                raise UserError(f"{self.folder.locate(entry.path)} is a link to nothing. Mend it, or remove it.")
        has_arrow = any(entry.path.endswith(".arrow") for entry in found)
        yield from (entry for entry in found if not (has_arrow and SAVE_TO_DISK_EXTRAS.search(entry.path)))

    def would_match(self, location: str, output: str) -> bool:
        root = resolved(self.folder.location).rstrip("/") + "/"
        if (
            self._exact
            or not location.startswith(root)
            or (output.startswith(root) and location.startswith(output + "/"))
        ):
            return False
        parts = location.removeprefix(root).split("/")
        return not any(part.startswith(".") for part in parts) and _match(self._parts, parts, partly=False)

    def hint(self) -> str:
        nearby = sorted(entry.path for entry in self.folder.walk(lambda path: path.count("/") < 3 and path[0] != "."))
        if nearby:
            return f"{self.folder.location} has {quoted(nearby[:5])}{' and more' if len(nearby) > 5 else ''}."
        advice = "" if self.is_absolute else " Relative paths start at the recipe's folder."
        return f"There are no files at {self.folder.location}.{advice}"


def _match(pattern: list[str], path: list[str], partly: bool) -> bool:
    """A pattern that matches a folder takes all that is in it. `partly` also accepts a folder on the way there."""
    if not pattern:
        return True
    if not path:
        return partly
    if pattern[0] == "**":
        return _match(pattern[1:], path, partly) or _match(pattern, path[1:], partly)
    return (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])) and _match(pattern[1:], path[1:], partly)
