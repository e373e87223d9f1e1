"""Finds the word lists and model files that rules name, fetches the published ones, and hashes their content.

The hashes are noted in the store. That saves reading a model of several gigabytes in every run, and lets a process that
only asks what is stale, such as a sensor's, answer without having the file.
"""

from pathlib import Path
from typing import Any, NamedTuple

from dj_assets.engine.context import StepContext
from dj_assets.filters.model_files import TOKENIZER
from dj_assets.filters.published_files import PublishedFile, published_model, word_list
from dj_assets.store.hashing import hash_file, hash_json
from dj_assets.store.notes import read_note, write_note
from dj_resources.downloads import DownloadError, download
from dj_resources.errors import UserError
from dj_resources.models.hub import tokenizer_file
from dj_resources.storage import Entry


class LocalFiles(NamedTuple):
    """A model's file, or the files of a list, as they were when the run started."""

    hashes: list[tuple[str, str]]
    """Each file's name and the hash of its content. If they are missing, it has those of the last run that had them."""
    stamps: dict[Path, str]
    problem: str | None = None
    """If the files are missing, why, and where to put them."""


def fetch_list(context: StepContext, kind: str) -> LocalFiles:
    return context.memoize(("published list", kind), lambda: _fetch(context, word_list(kind)))


def fetch_model(context: StepContext, setting: str, name: str) -> LocalFiles:
    """`name` is a path, or else the name under which the model is published."""

    def fetch() -> LocalFiles:
        if setting == TOKENIZER:
            return _hash(context, name, [tokenizer_file(context.recipe_file.locate_model(name))])
        path = Path(context.recipe_file.locate(name))
        published = published_model(name)
        if published and not path.exists():
            return _fetch(context, published)
        return _hash(context, name, [path])

    return context.memoize(("model file", setting, name), fetch)


def require_paths(context: StepContext, files: LocalFiles) -> list[Path]:
    """Return the paths to load the files from. Raise if they are missing, or have changed since they were hashed."""
    if files.problem:
        raise UserError(files.problem)
    for path, stamp in files.stamps.items():
        if _stat(context, path).stamp != stamp:
            raise UserError(f"{path} changed while it was being read. Run again when it is complete.")
    return list(files.stamps)


def _fetch(context: StepContext, file: PublishedFile) -> LocalFiles:
    name = file.path.name
    if paths := file.find():
        return _hash(context, name, paths)
    if context.store.read_only:
        return _missing(context, file, "has not been downloaded yet")
    try:
        download(file.urls, file.path, context.compute.stop_if_cancelled)
    except DownloadError as error:
        return _missing(context, file, f"could not be downloaded ({error})")
    return _hash(context, name, [file.path])


def _missing(context: StepContext, file: PublishedFile, cause: str) -> LocalFiles:
    name = file.path.name
    hashes = [(file_name, digest) for file_name, _, digest in _noted_files(context, name)]
    return LocalFiles(hashes, {}, f"{name} {cause}. Get it from {file.urls[-1]}, and put it at {file.path}.")


def _hash(context: StepContext, name: str, paths: list[Path]) -> LocalFiles:
    noted = _noted_files(context, name)
    known_hashes = {(file_name, stamp): digest for file_name, stamp, digest in noted}
    files = []
    stamps = {}
    for path in paths:
        entry = _stat(context, path)
        digest = known_hashes.get((path.name, entry.stamp))
        if digest is None:
            with path.open("rb") as file:
                digest = hash_file(file)
        files.append([path.name, entry.stamp if entry.settled else None, digest])
        stamps[path] = entry.stamp
    if files != noted and not context.store.read_only:
        write_note(context.store.root, _note_path(name), {"files": files})
    return LocalFiles([(str(file_name), str(digest)) for file_name, _, digest in files], stamps)


def _stat(context: StepContext, path: Path) -> Entry:
    entry = context.storage.folder(str(path.parent)).stat(path.name)
    if entry is None:
        raise UserError(f"there is no file {path}. Write the path of a model's file on this machine.")
    return entry


def _noted_files(context: StepContext, name: str) -> list[Any]:
    """Return `[name, stamp, hash]` for each file that the last run found."""
    files: list[Any] = (read_note(context.store.root, _note_path(name)) or {}).get("files", [])
    return files


def _note_path(name: str) -> str:
    return f".work/rule_files/{hash_json(name)}.json"
