"""Lists the files that a source names, in a fixed order."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from dj_assets.engine.packaged_files import expand_zip_archives, is_zip_archive, without_img2dataset_extras
from dj_assets.engine.path_patterns import PathPattern, path_matches, resolve_links
from dj_assets.io.source_file import SourceFile
from dj_assets.natural_order import natural_order
from dj_assets.recipe import RecipeFile, SourceConfig
from dj_assets.settings import KeyPath
from dj_assets.store.hashing import hash_name
from dj_resources.errors import UserError
from dj_resources.signed_urls import without_signatures
from dj_resources.storage import Folder, Storage, is_url


class NotReady(UserError):
    """A source waits for a marker file such as `_SUCCESS`, and none of its folders has one yet."""


def list_source(recipe_file: RecipeFile, dataset: str, storage: Storage) -> list[SourceFile]:
    """Return the files of a dataset's `source`, less those that are excluded or not ready.

    A zip archive gives the files in it, unless the source has a reader of the user's own.
    """
    source = recipe_file.recipe.source(dataset)
    place = ("datasets", dataset, "source")
    listed = list_paths(recipe_file, source.path, (*place, "path"), storage)
    files = _without_excluded(listed, source)
    if files and source.ready:
        files = _files_with_marker(files, source.ready)
        if not files:
            error = recipe_file.error(f'no folder has "{source.ready}" yet, so no file is read.', *place, "ready")
            raise NotReady(str(error))
    if not source.has_own_reader:
        files = without_img2dataset_extras(files, listed)
        if any(map(is_zip_archive, files)):
            files = _without_excluded(expand_zip_archives(files), source)
    if not files and (source.exclude or source.ready):
        raise recipe_file.error("this leaves no file. Narrow it.", *place, "exclude")
    if not files:
        raise recipe_file.error(f"{listed[0].label} has no file in it.", *place, "path")
    return files


def _without_excluded(files: list[SourceFile], source: SourceConfig) -> list[SourceFile]:
    if not source.exclude and not source.ready:
        return files
    files = [file for file in files if not any(_is_excluded_by(pattern, file) for pattern in source.exclude)]
    return [file for file in files if posixpath.basename(file.name) != source.ready]


def _files_with_marker(files: Sequence[SourceFile], marker: str) -> list[SourceFile]:
    """Return the files that have the marker in their folder, or in a folder above it within the source."""

    @cache
    def has_marker(root: Folder, directory: str) -> bool:
        if root.stat(posixpath.join(directory, marker)):
            return True
        return directory != "" and has_marker(root, posixpath.dirname(directory))

    return [file for file in files if has_marker(file.folder, posixpath.dirname(file.entry.path))]


def matches_file(pattern: str, file: SourceFile) -> bool:
    """Return whether a split's pattern names a file. It may match any series of whole parts of the path.

    So `day_23` and `valid/` both work. A `*` in the pattern can also match a slash.
    """
    pattern, path = _normalize(pattern, file)
    return f"/{pattern}/" in f"/{path}/" or fnmatchcase(f"/{path}/", f"*/{pattern}/*")


def _is_excluded_by(pattern: str, file: SourceFile) -> bool:
    """Like `matches_file`, but for a pattern under `exclude`, in which a `*` stops at a slash."""
    pattern, path = _normalize(pattern, file)
    pattern_parts = pattern.split("/")
    path_parts = path.split("/")
    return any(path_matches(pattern_parts, path_parts[start:]) for start in range(len(path_parts)))


def _normalize(pattern: str, file: SourceFile) -> tuple[str, str]:
    """Return the pattern without its outer slashes, and the path to compare it with."""
    pattern = pattern.removeprefix("./").strip("/")
    # A single name is not compared with the folders above an absolute source, or "test" would match /home/test/data.
    return pattern, file.label if "/" in pattern else file.name


def list_paths(recipe_file: RecipeFile, paths: Sequence[str], place: KeyPath, storage: Storage) -> list[SourceFile]:
    """Return the files that some paths or patterns match. `place` has the keys that lead to them in the recipe.

    A file's name, from which its rows' keys are made, is relative to the recipe's folder. Under absolute paths and
    URLs, it is relative to the folder that all of those share.
    """
    output = recipe_file.locate(recipe_file.recipe.output).rstrip("/")
    open_folder = cache(storage.folder)  # Paths in one folder share what it has learned from its server.
    patterns = [PathPattern(path, recipe_file, open_folder) for path in paths]
    absolute_roots = [pattern.absolute_root for pattern in patterns if pattern.is_absolute]
    shared_root = posixpath.commonpath(absolute_roots) if absolute_roots else ""

    files: dict[str, SourceFile] = {}
    for index, pattern in enumerate(patterns):
        pattern_place = (*place, index) if len(paths) > 1 else place
        matched = _files_of(pattern, output, shared_root)
        if not matched:
            raise recipe_file.error(f'no file matches "{paths[index]}". {pattern.hint()}', *pattern_place)
        for file in matched:
            first = files.setdefault(file.name, file)
            if first is not file and _location(first) != _location(file):
                message = f"{first.label} and {file.label} would get the same keys."
                raise recipe_file.error(f"{message} Make the paths all relative, or all absolute.", *pattern_place)
    return [files[name] for name in sorted(files, key=natural_order)]


def _files_of(pattern: PathPattern, output: str, shared_root: str) -> list[SourceFile]:
    if pattern.is_absolute:
        prefix = posixpath.relpath(pattern.absolute_root, shared_root)
    else:
        prefix = posixpath.normpath(pattern.root)
    files = []
    for entry in pattern.matches(output):
        name = entry.path if prefix == "." else f"{prefix}/{entry.path}"
        label = pattern.folder.locate(entry.path) if pattern.is_absolute else name
        file_id = hash_name(name)
        if "?" in name and is_url(pattern.folder.location):
            name = without_signatures(name)
            label = without_signatures(label)
        files.append(SourceFile(name, file_id, label, pattern.folder, entry))
    return files


def _location(file: SourceFile) -> str:
    return file.folder.locate(file.entry.path)


def would_list(recipe_file: RecipeFile, paths: Sequence[str], location: str, storage: Storage) -> bool:
    """Return whether these paths would match a new file at `location`, whose links must be resolved."""
    output = resolve_links(recipe_file.locate(recipe_file.recipe.output)).rstrip("/")
    return any(PathPattern(path, recipe_file, storage.folder).would_match(location, output) for path in paths)
