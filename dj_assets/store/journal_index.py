"""Finds a journal's lines by their keys, without reading the whole journal.

The index is a few *key files*, each of which covers some of the journal's segments. It is only a cache: a segment that
no intact key file covers in its present state is read whole, and indexed again. So neither a crash, nor runs that
overlap, nor an edit of a segment can hide a line. Every run adds key files of its own, and merges small ones.
"""

import heapq
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from dj_assets.store.journal import Journal, Line
from dj_assets.store.key_file import (
    BLOCK_ENTRIES,
    ENTRY,
    NAME,
    KeyFile,
    Segment,
    UnusableKeyFile,
    hash_key,
    write_key_file,
)
from dj_resources.storage import Entry, Folder

WINDOW_BYTES = 1 << 15
"""A line is read together with the others that start in the same window of its segment. Stored entries depend on it."""
MAX_WINDOWS_PER_READ = 32
"""While the windows of a segment are needed one after another, each read takes more of them, up to this many."""
MAX_UNSORTED_ENTRIES = 250_000
"""A new key file is finished once it has this many entries, since they are sorted in memory."""
MAX_UNMERGED_FILES = 4


class JournalIndex:
    """Hands out each of a journal's lines at most once, unless segments change. One thread at a time may use it."""

    def __init__(
        self, journal: Journal, folder: Folder, directory: str, key_of: Callable[[Line], str], read_only: bool
    ) -> None:
        self._journal = journal
        self._folder = folder
        self._directory = directory
        self._key_of = key_of
        self._read_only = read_only
        self._block_cache = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._block_cache.close)
        self._files: dict[str, KeyFile] = {}
        self._unusable_paths: set[str] = set()
        self._segments: dict[Segment, Entry] = {}
        """The segments as they were last listed."""
        self._file_of_segment: dict[Segment, KeyFile] = {}
        self._useful_files: list[KeyFile] = []
        self._segments_read_whole: set[Segment] = set()
        self._gone_segments: set[Segment] = set()
        self._windows_read: set[tuple[Segment, int]] = set()

    def unindexed_lines(self) -> Iterator[Line]:
        """Look at the journal anew, and yield the lines that the index lacks. Call this before `lines_near`."""
        while True:
            self._list()
            unindexed = [segment for segment in self._segments if not self._is_accounted_for(segment)]
            yield from self._read_and_index(unindexed)
            # A segment that has gone was written again under a new name, with more lines.
            if self._segments_read_whole.issuperset(unindexed):
                break
        if unindexed:
            self._tidy()

    def lines_near(self, key: str) -> Iterator[Line]:
        """Yield each line with this key that has not been yielded yet, and the lines that were read with it."""
        key_hash = hash_key(key)
        while True:
            try:
                for file in self._useful_files:
                    for segment, window in file.find(key_hash):
                        if self._file_of_segment.get(segment) is file:
                            yield from self._read_window(segment, window)
                return
            except UnusableKeyFile as error:
                self._discard(error.path)
            except FileNotFoundError:
                # Another run has written the segment again, and the next listing has its new name.
                self._gone_segments.add(segment)
            yield from self.unindexed_lines()

    def add_own_segments(self) -> None:
        """Index what this run has added to the journal, so that no other run has to read it for that."""
        names = self._journal.close_segments()
        if not names:
            return
        own_entries = {segment: entry for segment, entry in self._list_segments().items() if segment.name in names}
        self._segments |= own_entries
        for _ in self._read_and_index(list(own_entries)):
            pass
        self._tidy()

    def _is_accounted_for(self, segment: Segment) -> bool:
        return segment in self._file_of_segment or segment in self._segments_read_whole

    def _list(self) -> None:
        self._files = self._list_key_files()
        # The segments are listed last, so that each one that a key file covers is either listed or gone.
        self._segments = self._list_segments()
        self._file_of_segment = _assign_segments(self._files.values(), self._segments)
        self._useful_files = list(dict.fromkeys(self._file_of_segment.values()))

    def _list_segments(self) -> dict[Segment, Entry]:
        listed = {Segment(entry.path, entry.stamp): entry for entry in self._journal.list_segments()}
        return {segment: entry for segment, entry in listed.items() if segment not in self._gone_segments}

    def _list_key_files(self) -> dict[str, KeyFile]:
        while True:
            files = {}
            unusable_before = len(self._unusable_paths)
            for entry in self._folder.child(self._directory).walk(lambda name: NAME.fullmatch(name) is not None):
                path = f"{self._directory}/{entry.path}"
                if path in self._unusable_paths:
                    continue
                try:
                    files[path] = self._files.get(path) or KeyFile(self._folder, path, entry.size, self._block_cache)
                except UnusableKeyFile:
                    self._discard(path)
            if len(self._unusable_paths) == unusable_before:  # Otherwise a merged file may have taken one's place.
                return files

    def _discard(self, path: str) -> None:
        self._unusable_paths.add(path)
        if not self._read_only:
            self._folder.remove(path)

    def _read_window(self, segment: Segment, window: int) -> Iterator[Line]:
        if (segment, window) in self._windows_read or segment in self._segments_read_whole:
            return
        count = 1
        while count < MAX_WINDOWS_PER_READ and (segment, window - count - 1) in self._windows_read:
            count += 1
        entry = self._segments[segment]
        yield from self._journal.read_between(entry, window * WINDOW_BYTES, (window + count) * WINDOW_BYTES)
        self._windows_read.update((segment, number) for number in range(window, window + count))

    def _read_and_index(self, segments: Sequence[Segment]) -> Iterator[Line]:
        """Yield the lines of those segments that are still there, and write key files for them."""
        indexed: list[Segment] = []
        entries: list[bytes] = []
        for segment in segments:
            entries_before = len(entries)
            try:
                for line in self._journal.read_segment(self._segments[segment]):
                    if not self._read_only:
                        key_hash = hash_key(self._key_of(line))
                        entries.append(ENTRY.pack(key_hash, len(indexed), line.offset // WINDOW_BYTES))
                    yield line
            except FileNotFoundError:
                self._gone_segments.add(segment)
                del entries[entries_before:]
                continue
            self._segments_read_whole.add(segment)
            indexed.append(segment)
            if len(entries) >= MAX_UNSORTED_ENTRIES:
                self._write(indexed, entries)
                indexed = []
                entries = []
        self._write(indexed, entries)

    def _write(self, segments: Sequence[Segment], entries: list[bytes]) -> None:
        if segments and not self._read_only:
            write_key_file(self._folder, self._directory, segments, sorted(entries))

    def _tidy(self) -> None:
        """Remove the key files that add nothing to the others, and merge the small ones if there are many.

        Lookups go on with the files that they know, and list again if they find one gone.
        """
        if self._read_only:
            return
        files = self._list_key_files()
        segments = self._list_segments()
        file_of_segment = _assign_segments(files.values(), segments)
        useful = set(file_of_segment.values())
        obsolete = [file for file in files.values() if file not in useful]
        if to_merge := _files_to_merge(useful):
            try:
                self._merge(to_merge, [segment for segment in segments if file_of_segment.get(segment) in to_merge])
                obsolete += to_merge
            except UnusableKeyFile as error:
                self._discard(error.path)
        for file in obsolete:
            self._folder.remove(file.path)

    def _merge(self, files: Sequence[KeyFile], segments: Sequence[Segment]) -> None:
        number_of_segment = {segment: number for number, segment in enumerate(segments)}

        def renumbered(file: KeyFile) -> Iterator[bytes]:
            # A segment that several files cover is taken from the first.
            new_numbers = [number_of_segment.pop(segment, None) for segment in file.segments]
            for key_hash, segment_number, window in file.entries():
                if (number := new_numbers[segment_number]) is not None:
                    yield ENTRY.pack(key_hash, number, window)

        write_key_file(self._folder, self._directory, segments, heapq.merge(*map(renumbered, files)))


def _assign_segments(files: Iterable[KeyFile], segments: Container[Segment]) -> dict[Segment, KeyFile]:
    """Return the largest key file that covers each of the segments, if any does."""
    file_of_segment = {}
    for file in sorted(files, key=_by_size):
        file_of_segment.update({segment: file for segment in file.segments if segment in segments})
    return file_of_segment


def _files_to_merge(files: Iterable[KeyFile]) -> list[KeyFile]:
    """Return the smallest files, up to the last one that is no larger than those before it together.

    An entry's file then at least doubles with each merge, so entries are rarely written again, and files stay few.
    """
    smallest_first = sorted(files, key=_by_size)
    if len(smallest_first) <= MAX_UNMERGED_FILES:
        return []
    count = 0
    entries_before = 0
    for position, file in enumerate(smallest_first):
        if position > 0 and file.entry_count <= max(entries_before, BLOCK_ENTRIES):
            count = position + 1
        entries_before += file.entry_count
    return smallest_first[:count]


def _by_size(file: KeyFile) -> tuple[int, str]:
    return file.entry_count, file.path
