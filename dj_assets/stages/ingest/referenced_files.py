"""Tracks the media files that rows refer to by path.

Which files those are is known only once the rows are read, so they cannot be in the fingerprint, the hash of the inputs
under which the rows are stored. The stored result lists them instead, and is computed again if any has changed.

A file's *stamp* is a string, such as its size and times, that changes whenever its content may have. Its *digest* is
the hash of its content.
"""

import copy
import json
import os
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

from dj_assets.engine.context import StepContext
from dj_assets.io.decompression import decompress
from dj_assets.io.detection import detect_compression
from dj_assets.io.memory_limit import MEDIA_COPIES, MemoryLimit
from dj_assets.io.source_file import SourceFile
from dj_assets.store.blobs import put_work_blob
from dj_assets.store.hashing import canonical_json, hash_bytes, hash_json
from dj_assets.store.notes import read_note, write_note
from dj_assets.store.records import Blob
from dj_resources.errors import UserError
from dj_resources.storage import Entry, Folder
from dj_resources.storage.cloud_errors import is_access_denied
from dj_resources.storage.zip_folder import ZipFolder

ABSENT = "absent"
"""The stamp and the digest of a file that does not exist."""
UNREAD = "unread"
"""The digest of a file that was too large to read."""
WITHOUT_MEDIA = "set source.media: [] to keep only the text"


class UnreadableFile(Exception):
    """A file is there, but its content cannot be had. The message says why."""


class TooLargeToReadAhead(Exception):
    """A file has to wait until its row's turn, so that several large ones are not in memory at once."""


class _Reference(NamedTuple):
    source_file_id: int
    """The id of the source file whose row has the path."""
    path: str
    stamp: str | None
    """None for a file that was written so recently that it could change without getting a new stamp."""
    digest: str


class ReferencedFiles:
    """The files that the rows of one piece, a part that the source is cut into, refer to."""

    def __init__(self, context: StepContext, dataset: str, memory_limit: MemoryLimit | None = None) -> None:
        self.memory_limit = memory_limit or MemoryLimit()
        self.real_folder = lru_cache(os.path.realpath)
        """Resolves the links in a folder's path. That takes as long as reading a photo, and photos share folders."""
        self._context = context
        self._dataset = dataset
        self._max_read_ahead_bytes: int | None = None
        self._references: dict[tuple[int, str], _Reference] = {}
        self._media_folder: Folder | None = None
        if setting := context.recipe.source(dataset).media_folder:
            location = context.recipe_file.locate(setting)
            self._media_folder = context.memoize(("folder", location), lambda: context.storage.folder(location))

    def for_reading_ahead(self, max_bytes: int) -> "ReferencedFiles":
        """Return a view that adds to the same list, and whose `read` raises `TooLargeToReadAhead` past this size."""
        view = copy.copy(self)
        view._max_read_ahead_bytes = max_bytes
        return view

    def home(self, source_file: SourceFile) -> tuple[Folder, str]:
        """Return the folder that a source file's paths may not leave, and the directory in it where they start."""
        if self._media_folder:
            return self._media_folder, ""
        return source_file.folder, posixpath.dirname(source_file.entry.path)

    def read(self, source_file: SourceFile, path: str, max_bytes: int) -> bytes | None:
        """Read a file and add it to the list. Return None if there is no such file, or it has more than `max_bytes`."""
        folder, _ = self.home(source_file)
        entry = self._stat(folder, path)
        data = None
        if entry is None:
            reference = _Reference(source_file.id, path, ABSENT, ABSENT)
        elif entry.size > max_bytes:
            reference = _Reference(source_file.id, path, entry.stamp, UNREAD)
        elif self._max_read_ahead_bytes is not None and entry.size > self._max_read_ahead_bytes:
            raise TooLargeToReadAhead
        else:
            self.memory_limit.claim(entry.size, MEDIA_COPIES, folder.locate(path), WITHOUT_MEDIA)
            try:
                data = SourceFile(path, 0, folder.locate(path), folder, entry).read()
            except PermissionError:
                self._references[source_file.id, path] = _Reference(source_file.id, path, entry.stamp, UNREAD)
                raise UnreadableFile(f'there is no permission to read "{path}"') from None
            reference = _Reference(source_file.id, path, _trusted_stamp(entry), hash_bytes(data))
        self._references[source_file.id, path] = reference
        return self._unpack(data, path, max_bytes) if data else data

    def _unpack(self, data: bytes, path: str, max_bytes: int) -> bytes | None:
        """Undo the `Content-Encoding` that a bucket may store a file with. Return None if it is then too large."""
        compression = detect_compression(data)
        if compression is None:
            return data
        content = bytearray()
        for chunk in _unpacked_chunks(data, compression, path):
            content += chunk
            if len(content) > max_bytes:
                return None
            self.memory_limit.claim(len(content), MEDIA_COPIES, f'"{path}", once unpacked,', WITHOUT_MEDIA)
        return bytes(content)

    def exists(self, source_file: SourceFile, path: str) -> bool:
        folder, _ = self.home(source_file)
        return self._stat(folder, path) is not None

    def can_list(self, source_file: SourceFile) -> bool:
        """Return False for a web server, or for a bucket that refuses a listing. Each file costs a request there."""
        folder, _ = self.home(source_file)
        return folder.parallel_requests == 1 or self._listing(folder) is not None

    def save(self) -> Blob | None:
        """Store the list of the files that `read` was asked for, if there were any."""
        if not self._references:
            return None
        references = [list(self._references[key]) for key in sorted(self._references)]
        return put_work_blob(self._context.output, canonical_json(references), ".json")

    def are_unchanged(self, saved: Blob) -> bool:
        """Return whether all files in a list from `save` are as they were. Only those with a new stamp are read."""
        output = self._context.output
        references = self._load(saved)
        # Files that were touched and found unchanged have their new stamps in a note, so that they are read only once.
        note_path = f".work/hashes/{self._dataset}/named-{hash_json(saved.path)}.json"
        note = read_note(output, note_path) or {}
        known_stamps = note.get("stamps") or [reference.stamp for reference in references]

        source_files = self._source_files_by_id()
        stamps = []
        touched: list[tuple[_Reference, Folder, Entry | None]] = []
        for reference, known_stamp in zip(references, known_stamps, strict=True):
            folder, _ = self.home(source_files[reference.source_file_id])
            entry = self._stat(folder, reference.path)
            stamp = _trusted_stamp(entry)
            stamps.append(stamp)
            if stamp is None or stamp != known_stamp:
                touched.append((reference, folder, entry))

        if not _all_have_same_content(touched):
            return False
        if stamps != known_stamps and not self._context.store.read_only:
            write_note(output, note_path, {"stamps": stamps})
        return True

    def sizes(self, saved: Blob) -> dict[str, int]:
        """Return the size of each file in a list from `save` that exists, by its location."""
        source_files = self._source_files_by_id()
        sizes = {}
        for reference in self._load(saved):
            folder, _ = self.home(source_files[reference.source_file_id])
            if entry := self._stat(folder, reference.path):
                sizes[folder.locate(reference.path)] = entry.size
        return sizes

    def _load(self, saved: Blob) -> list[_Reference]:
        return [_Reference(*fields) for fields in json.loads(self._context.output.read_required(saved.path))]

    def _source_files_by_id(self) -> dict[int, SourceFile]:
        files = self._context.sources.files(self._dataset)
        return self._context.memoize(("files by id", self._dataset), lambda: {file.id: file for file in files})

    def _stat(self, folder: Folder, path: str) -> Entry | None:
        # In a bucket, listing the folder is cheaper than asking for each file: one request lists a thousand.
        listing = self._listing(folder) if folder.parallel_requests > 1 else None
        return folder.stat(path) if listing is None else listing.get(path)

    def _listing(self, folder: Folder) -> dict[str, Entry] | None:
        return self._context.memoize(("listing", folder.location), partial(_list_if_allowed, folder))


def _list_if_allowed(folder: Folder) -> dict[str, Entry] | None:
    if folder.location.startswith(("http://", "https://")) and not isinstance(folder, ZipFolder):
        return None
    try:
        return {entry.path: entry for entry in folder.walk(lambda _: True)}
    except UserError as error:
        if is_access_denied(error):
            return None
        raise


def _unpacked_chunks(data: bytes, compression: str, path: str) -> Iterator[bytes]:
    try:
        yield from decompress(iter([data]), compression, f'"{path}"', len(data))
    except UserError as error:
        raise UnreadableFile(str(error).removesuffix(".")) from None


def _trusted_stamp(entry: Entry | None) -> str | None:
    if entry is None:
        return ABSENT
    return entry.stamp if entry.settled else None


def _all_have_same_content(files: list[tuple[_Reference, Folder, Entry | None]]) -> bool:
    if not files:
        return True
    _, folder, _ = files[0]
    with ThreadPoolExecutor(folder.parallel_requests) as executor:
        all_same = all(executor.map(lambda file: _has_same_content(*file), files))
        executor.shutdown(cancel_futures=True)
    return all_same


def _has_same_content(reference: _Reference, folder: Folder, entry: Entry | None) -> bool:
    if entry is None:
        return False
    if reference.digest in (ABSENT, UNREAD):
        return entry.stamp == reference.stamp
    content = folder.read_unchanged(entry)
    return content is not None and hash_bytes(content) == reference.digest
