"""Finds out whether the files of many stored results are still there and undamaged, with few requests to a bucket.

A *blob* is such a file. Its *stamp* is a string that has its size, and changes whenever its content may have. A blob is
read only if its stamp is not the one that it was stored with.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from dj_assets.store.records import Blob, is_intact, stamp_of
from dj_resources.compute import read_ahead
from dj_resources.storage import Entry, Folder


class FileChecks:
    """Checks each blob in the output folder once, however many results name it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._listed_directories: set[str] = set()
        self._listed: dict[str, Entry] = {}
        self.stamps: dict[str, str] = {}
        """The stamp of each blob that is known to be intact, by its path."""

    def find_changed(self, stored_stamps: Mapping[str, str], worth_listing: int) -> set[str]:
        """Return the paths that are missing or have another stamp now. The others are added to `stamps`.

        In a bucket, a directory that holds at least `worth_listing` of the paths is listed, instead of asking for each.
        """
        unchecked = {path: stamp for path, stamp in stored_stamps.items() if self.stamps.get(path) != stamp}
        doubtful = unchecked
        if self._folder.parallel_requests > 1:
            self._list_directories(unchecked, worth_listing)
            doubtful = {path: stamp for path, stamp in unchecked.items() if not self._is_listed_with(path, stamp)}
        changed = self._folder.find_changed(doubtful)
        self.stamps.update((path, stamp) for path, stamp in unchecked.items() if path not in changed)
        return changed

    def _list_directories(self, paths: Iterable[str], worth_listing: int) -> None:
        counts = Counter(path.rpartition("/")[0] for path in paths)
        for directory, count in counts.items():
            if count >= worth_listing and directory not in self._listed_directories:
                for entry in self._folder.child(directory).walk(lambda path: True):
                    self._listed[f"{directory}/{entry.path}"] = entry
                self._listed_directories.add(directory)

    def _is_listed_with(self, path: str, stamp: str) -> bool:
        """A listing may be older than the blob, so a blob that is not in it need not be missing."""
        entry = self._listed.pop(path, None)
        return entry is not None and entry.matches_stamp(stamp)

    def compare_with_hashes(self, blobs: Collection[Blob]) -> None:
        """Read those blobs that are not known to be intact, and add the ones that are to `stamps`."""
        unknown = [blob for blob in blobs if blob.path not in self.stamps]
        list(read_ahead(self._compare_with_hash, unknown, self._folder.parallel_requests))

    def _compare_with_hash(self, blob: Blob) -> None:
        entry = self._folder.stat(blob.path)
        if entry and entry.size == blob.size and (not blob.digest or is_intact(self._folder, blob)):
            self.stamps[blob.path] = stamp_of(entry)
