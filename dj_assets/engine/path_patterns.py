"""Finds the files that one path or pattern stands for."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from dj_assets.recipe import RecipeFile
from dj_assets.settings import quoted
from dj_resources.errors import UserError
from dj_resources.storage import UNREACHABLE, Entry, Folder, Storage, is_url

WILDCARD = re.compile(r"[*?\[]")
HIDDEN = (".", "~$", "_committed_", "_started_")
MARKERS = {"_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX", "Thumbs.db", "desktop.ini"}
MARKERS |= {"dataset_infos.json"}
SAVE_TO_DISK_EXTRAS = re.compile(
    r"(^|/)((state|dataset_info|dataset_dict)\.json|cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow)$"
)


def resolve_links(location: str) -> str:
    """With links followed."""
    return location if is_url(location) else os.path.realpath(location)


class PathPattern:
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
            return path_matches(self._parts, parts, partly=True)

        found = [
            entry for entry in self.folder.walk(enter) if path_matches(self._parts, entry.path.split("/"), partly=False)
        ]
        for entry in found:
            if entry.stamp == UNREACHABLE:
                raise UserError(f"{self.folder.locate(entry.path)} is a link to nothing. Mend it, or remove it.")
        has_arrow = any(entry.path.endswith(".arrow") for entry in found)
        yield from (entry for entry in found if not (has_arrow and SAVE_TO_DISK_EXTRAS.search(entry.path)))

    def would_match(self, location: str, output: str) -> bool:
        root = resolve_links(self.folder.location).rstrip("/") + "/"
        if (
            self._exact
            or not location.startswith(root)
            or (output.startswith(root) and location.startswith(output + "/"))
        ):
            return False
        parts = location.removeprefix(root).split("/")
        return not any(part.startswith(".") for part in parts) and path_matches(self._parts, parts, partly=False)

    def hint(self) -> str:
        nearby = sorted(entry.path for entry in self.folder.walk(lambda path: path.count("/") < 3 and path[0] != "."))
        if nearby:
            return f"{self.folder.location} has {quoted(nearby[:5])}{' and more' if len(nearby) > 5 else ''}."
        advice = "" if self.is_absolute else " Relative paths start at the recipe's folder."
        return f"There are no files at {self.folder.location}.{advice}"


def path_matches(pattern: list[str], path: list[str], partly: bool) -> bool:
    """A pattern that matches a folder takes all that is in it. `partly` also accepts a folder on the way there."""
    if not pattern:
        return True
    if not path:
        return partly
    if pattern[0] == "**":
        return path_matches(pattern[1:], path, partly) or path_matches(pattern, path[1:], partly)
    return (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])) and path_matches(pattern[1:], path[1:], partly)
