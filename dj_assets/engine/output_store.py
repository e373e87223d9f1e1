"""The recipe's output folder, as one run uses it.

It holds the store, where each result of a step is kept under its fingerprint, a hash of all that the result depends on.
A result's files are called blobs.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dj_assets.engine.memo import Memo
from dj_assets.recipe import RecipeFile
from dj_assets.store.gc_lock import last_collection, run_lock
from dj_assets.store.notes import FORMAT_NOTE, read_note, write_note
from dj_assets.store.records import Blob, Result, is_intact
from dj_assets.store.stored_results import StoredResults
from dj_resources.errors import UserError
from dj_resources.storage import Storage

TRIAL_FOLDER = ".work/trial"
"""Where a trial (`dj-assets run --limit`) keeps its results, inside the output folder."""


class OutputStore:
    """Loads and saves results by their fingerprints, and keeps garbage collection away while it writes."""

    def __init__(self, recipe_file: RecipeFile, storage: Storage, read_only: bool) -> None:
        self.read_only = read_only
        self.root = storage.folder(recipe_file.locate(recipe_file.recipe.output))
        """The folder that the recipe names. Model replies and locks are always here."""
        self.output = self.root.child(TRIAL_FOLDER) if recipe_file.trial else self.root
        """Where results and versions go. It is `root`, except in a trial."""
        self.results = StoredResults(self.output, read_only)
        self._memo = Memo()
        self._verified_blobs: set[Blob] = set()
        self._last_collection: bytes | None = None

    def open(self) -> bool:
        """Return whether a run has written here before. Raise `UserError` if the store's format is too new to read."""
        return self._memo.get("open", self._read_format)

    def copy_from(self, earlier: "OutputStore") -> None:
        """Share what an earlier plan of the same run knows: results, intact files, and the last collection."""
        self.open()
        self.results = earlier.results
        self._verified_blobs = earlier._verified_blobs
        self._last_collection = earlier._last_collection

    def _read_format(self) -> bool:
        self._last_collection = last_collection(self.root)
        return read_note(self.root, FORMAT_NOTE) is not None

    @contextmanager
    def lock_for_writing(self) -> Iterator[bool]:
        """Hold off garbage collection. Yield whether a collection has run since the store was opened or last locked."""
        if not self.open():
            self._memo.get("mark format", lambda: write_note(self.root, FORMAT_NOTE, {}))
        with run_lock(self.root) as collection:
            was_collected = collection != self._last_collection
            self._last_collection = collection
            if was_collected:
                self.results = StoredResults(self.output, self.read_only)
            yield was_collected

    def save(self, stage: str, fingerprint: str, result: Result) -> None:
        self.results.save(stage, fingerprint, result)
        self._verified_blobs.update(result.blobs())

    def verify(self, blobs: Iterable[Blob]) -> None:
        """Compare files that earlier runs wrote with their hashes, before anything is computed from them.

        A disk can corrupt a file without changing its size or time. A corrupt file is deleted, so that the next run
        makes it again. Storage that keeps its own checksums is trusted.
        """
        if self.output.keeps_checksums:
            return
        for blob in blobs:
            if not blob.digest or blob in self._verified_blobs:
                continue
            if not is_intact(self.output, blob):
                self.output.remove(blob.path)
                raise UserError(f"{self.output.locate(blob.path)} was damaged. Run again, to have it made anew.")
            self._verified_blobs.add(blob)
