"""Finds the files that one path or glob pattern in a recipe stands for."""

import os
import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile

from dj_assets.recipe import RecipeFile
from dj_assets.settings import quoted
from dj_resources.errors import UserError
from dj_resources.storage import UNREACHABLE, Entry, Folder, is_url
from dj_resources.storage.clouds import cloud_of

WILDCARD = re.compile(r"[*?\[]")
CHAINED_URL = re.compile(r"(\w+://[^\[]*?)::(.+)")
"""A path inside an archive, as fsspec writes it: `zip://*.csv::s3://bucket/all.zip`."""

# Files that editors, operating systems, Spark and Hugging Face's `datasets` leave beside the data.
IGNORED_PREFIXES = (".", "~$", "_committed_", "_started_")
IGNORED_NAMES = {
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_temporary",
    "__MACOSX",
    "Thumbs.db",
    "desktop.ini",
    "dataset_infos.json",
}
SAVE_TO_DISK_EXTRAS = re.compile(
    r"(^|/)((state|dataset_info|dataset_dict)\.json|cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow)$"
)
"""The files that `save_to_disk` of Hugging Face's `datasets` leaves beside the Arrow files that hold the rows."""

HINT_FILES = 5
"""How many of a folder's files an error names, when a pattern matches none of them."""
HINT_DEPTH = 3
"""How many levels of folders are searched for those files."""


def resolve_links(location: str) -> str:
    """Return a local path with its symbolic links followed, and a URL as it is."""
    return location if is_url(location) else os.path.realpath(location)


def canonical_location(location: str) -> str:
    """Return one string for all spellings of a location, such as `gs://a/b/` and `gcs://a/b`, to compare it by."""
    if is_url(location):
        return f"{cloud_of(location)}://{location.partition('://')[2].rstrip('/')}"
    return os.path.realpath(location)


def is_ignored(path: str) -> bool:
    """Return whether a path ends in a name that never holds rows, such as a hidden file's."""
    name = path.rpartition("/")[2]
    return name.startswith(IGNORED_PREFIXES) or name in IGNORED_NAMES


def without_save_to_disk_extras(entries: list[Entry]) -> list[Entry]:
    if any(entry.path.endswith(".arrow") for entry in entries):
        return [entry for entry in entries if not SAVE_TO_DISK_EXTRAS.search(entry.path)]
    return entries


class PathPattern:
    """One path of a source, taken apart into a root folder without wildcards and a pattern for what is below it."""

    def __init__(self, pattern: str, recipe_file: RecipeFile, open_folder: Callable[[str], Folder]) -> None:
        self._recipe_file = recipe_file
        self._folder_at = open_folder
        self.is_absolute = is_url(pattern) or pattern.startswith(("/", "~"))
        self._archive_suffix = ""
        if chained := CHAINED_URL.fullmatch(pattern):
            pattern = chained[1]
            self._archive_suffix = f"::{recipe_file.locate(chained[2])}"
        self._is_url = is_url(pattern)

        parent, file_name = posixpath.split(pattern)
        self._single_file = self._find_single_file(parent, file_name)
        parts = pattern.split("/")
        first_wildcard = next((index for index, part in enumerate(parts) if WILDCARD.search(part)), len(parts))
        self._pattern_parts = [part for part in parts[first_wildcard:] if part]

        root = parent if self._single_file else "/".join(parts[:first_wildcard])
        self.root = root or ("/" if pattern.startswith("/") else ".")
        """The root folder as the recipe writes it."""
        self.folder = self._open_folder(self.root)
        location = self.folder.location.removesuffix(self._archive_suffix)
        self.absolute_root = "/" + location.rpartition("://")[2].strip("/")
        """The root folder as an absolute path, without any protocol."""

    def _find_single_file(self, parent: str, file_name: str) -> Entry | None:
        """Return the file of exactly this name, if there is one. A name such as `a[1].jsonl` is then not a pattern."""
        names_a_bucket = parent.endswith(":") and not self._archive_suffix
        if not file_name or names_a_bucket:
            return None
        folder = self._open_folder(parent or ".")
        entry = folder.stat(file_name)
        if entry and not is_url(folder.location):
            return entry._replace(is_symlink=os.path.islink(folder.locate(file_name)))
        return entry

    def _open_folder(self, location: str) -> Folder:
        if self._is_url:  # Splitting `zip://name` as a path takes the slashes off the protocol.
            location = re.sub(r":/?$", "://", location)
        return self._folder_at(self._recipe_file.locate(location) + self._archive_suffix)

    def matches(self, output: str) -> list[Entry]:
        """Return the files that match, except those in the recipe's `output` folder."""
        if self._single_file:
            return [self._single_file]
        is_output = self._output_test(output)

        def may_match(path: str) -> bool:
            if is_ignored(path):
                return False
            return path_matches(self._pattern_parts, path.split("/"), accept_parents=True) and not is_output(path)

        walked = self.folder.walk_pattern(may_match, _name_starts(self._pattern_parts))
        entries = [entry for entry in walked if path_matches(self._pattern_parts, entry.path.split("/"))]
        for entry in entries:
            if entry.stamp == UNREACHABLE:
                raise UserError(f"{self.folder.locate(entry.path)} is a link to nothing. Mend it, or remove it.")
        return without_save_to_disk_extras(entries)

    def _output_test(self, output: str) -> Callable[[str], bool]:
        """Return a function that says whether a path below the root is the output's, whatever links lead to it."""
        canonical_output = canonical_location(output)
        if canonical_location(self.folder.location) == canonical_output:
            # The user's own files share the folder, so only those that runs write are left out.
            recipe = self._recipe_file.recipe
            earlier_names = self._published_names()
            names = "|".join(map(re.escape, [*recipe.datasets, *recipe.blends, *earlier_names]))
            written = re.compile(rf"({names})(\.[\w-]+)?\.yaml|(datasets|blends)/({names})/([0-9a-f]{{16}}|shards)")
            return lambda path: written.fullmatch(path) is not None

        @cache
        def is_output_folder(directory: str) -> bool:
            return canonical_location(self.folder.locate(directory)) == canonical_output

        return lambda path: is_output_folder(path.rpartition("/")[0])

    def _published_names(self) -> list[str]:
        """Return the names that any recipe has published into the root folder, such as a dataset's earlier name."""
        histories = self.folder.child(".history").walk(lambda path: True)
        return [entry.path.removesuffix(".json") for entry in histories]

    def would_match(self, location: str, output: str) -> bool:
        """Return whether a new file at `location` would match. Links in both arguments must be resolved."""
        root = resolve_links(self.folder.location).rstrip("/") + "/"
        is_in_output = output.startswith(root) and location.startswith(output + "/")
        if self._single_file or not location.startswith(root) or is_in_output:
            return False
        parts = location.removeprefix(root).split("/")
        is_hidden = any(part.startswith(".") for part in parts)
        return not is_hidden and path_matches(self._pattern_parts, parts)

    def hint(self) -> str:
        """Say what the root folder holds, for the error when nothing matches."""
        entries = self.folder.walk(lambda path: path.count("/") < HINT_DEPTH and not path.startswith("."))
        nearby = sorted(entry.path for entry in entries)
        if nearby:
            more = " and more" if len(nearby) > HINT_FILES else ""
            return f"{self.folder.location} has {quoted(nearby[:HINT_FILES])}{more}."
        advice = "" if self.is_absolute else " Relative paths start at the recipe's folder."
        return f"There are no files at {self.folder.location}.{advice}"


def _name_starts(pattern: list[str]) -> list[str]:
    """Return each part of a pattern up to its first wildcard. After `**`, the parts belong to no fixed level."""
    return [WILDCARD.split(part)[0] for part in takewhile(lambda part: part != "**", pattern)]


def path_matches(pattern: list[str], path: list[str], accept_parents: bool = False) -> bool:
    """Return whether a path matches a glob pattern. Both are given as their parts between slashes.

    A pattern that matches a folder matches everything in it. With `accept_parents`, so does a folder that could have a
    match somewhere below it.
    """
    if not pattern:
        return True
    if not path:
        return accept_parents
    if pattern[0] == "**":
        return path_matches(pattern[1:], path, accept_parents) or path_matches(pattern, path[1:], accept_parents)
    first_part_matches = path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])
    return first_part_matches and path_matches(pattern[1:], path[1:], accept_parents)
