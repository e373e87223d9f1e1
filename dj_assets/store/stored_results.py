"""Loads and saves the results of steps, with as few reads as their manifests allow.

A result is stored under its *fingerprint*, as a *record* that names its files, or *blobs*. A *manifest* repeats the
records of one partition. A blob's *stamp* changes whenever its content may have.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from dj_assets.store.file_checks import FileChecks
from dj_assets.store.manifests import Manifest, read_manifest, write_manifest
from dj_assets.store.notes import read_note
from dj_assets.store.records import RECORDS, Result, record_path, result_of, stamps_of, write_record
from dj_resources.compute import read_ahead
from dj_resources.storage import Folder

MIN_WORTH_LISTING = 8
"""Fewer files than this are always asked for one by one."""


class StoredResults:
    """The results in an output folder. Each is read and checked once. An argument called `kind` is a step's."""

    def __init__(self, folder: Folder, read_only: bool) -> None:
        self._folder = folder
        self._threads = folder.parallel_requests
        self._read_only = read_only
        self._files = FileChecks(folder)
        self._results: dict[str, dict[str, Result]] = defaultdict(dict)
        """The intact results that have been loaded or saved, by kind and fingerprint."""
        self._in_manifest: dict[str, set[str]] = {}
        """The fingerprints that each manifest had when it was last read or written."""
        self._newer_than_manifests: set[str] = set()
        """The fingerprints of the results that a manifest may have in an older form, as with other stamps."""

    def load_one(self, kind: str, fingerprint: str) -> Result | None:
        """Return a result, or None if it was never made or one of its files is lost or damaged."""
        if fingerprint not in self._results[kind]:
            self._load_records(kind, [fingerprint], MIN_WORTH_LISTING)
        return self._results[kind].get(fingerprint)

    def load(self, kind: str, wanted: Mapping[str | None, Collection[str]], worth_listing: int) -> Mapping[str, Result]:
        """Return results by their fingerprints, among them all of `wanted` that are stored and intact.

        Args:
            wanted: Fingerprints by the path of their manifest, or under None if they have none.
            worth_listing: From how many files on it is cheaper to list a bucket's directory than to ask for each.
        """
        worth_listing = max(worth_listing, MIN_WORTH_LISTING)
        to_read = {path: each for path, each in wanted.items() if path and self._should_read(kind, path, each)}
        self._load_manifests(kind, to_read, worth_listing)
        results = self._results[kind]
        missing = {each for fingerprints in wanted.values() for each in fingerprints if each not in results}
        self._load_records(kind, missing, worth_listing)
        return results

    def _should_read(self, kind: str, path: str, fingerprints: Collection[str]) -> bool:
        """A manifest is read again if many results are missing, since another process may have added them."""
        if path not in self._in_manifest:
            return True
        return len(set(fingerprints).difference(self._results[kind])) >= MIN_WORTH_LISTING

    def _load_manifests(self, kind: str, wanted: Mapping[str, Collection[str]], worth_listing: int) -> None:
        known = self._results[kind]
        found = Manifest()
        manifests = read_ahead(partial(read_manifest, self._folder), wanted, self._threads)
        for path, manifest in zip(wanted, manifests, strict=True):
            self._in_manifest[path] = set(manifest.results)
            new = {
                each: manifest.results[each] for each in wanted[path] if each in manifest.results and each not in known
            }
            if new:
                found.results |= new
                found.stamps |= manifest.stamps
        self._newer_than_manifests |= self._keep_intact(kind, found, worth_listing)

    def _load_records(self, kind: str, fingerprints: Collection[str], worth_listing: int) -> None:
        if len(fingerprints) >= worth_listing and self._threads > 1:
            names = {entry.path for entry in self._folder.child(f"{RECORDS}/{kind}").walk(lambda path: True)}
            fingerprints = [fingerprint for fingerprint in fingerprints if f"{fingerprint}.json" in names]
        paths = [record_path(kind, fingerprint) for fingerprint in fingerprints]
        records = read_ahead(partial(read_note, self._folder), paths, self._threads)
        found = Manifest()
        for fingerprint, record in zip(fingerprints, records, strict=True):
            if record:
                found.results[fingerprint] = result_of(record)
                found.stamps |= _stamps_of_files([found.results[fingerprint]], record.get("stamps", {}))
        restamped = self._keep_intact(kind, found, worth_listing)
        self._newer_than_manifests.update(found.results)
        if not self._read_only:  # The new stamps are saved, so that the next run need not read the files.
            list(read_ahead(lambda each: self.save(kind, each, found.results[each]), restamped, self._threads))

    def _keep_intact(self, kind: str, found: Manifest, worth_listing: int) -> set[str]:
        """Keep the results whose files are intact. Return the fingerprints of those among them with a new stamp."""
        changed_paths = self._files.find_changed(found.stamps, worth_listing)
        doubtful = {}
        if changed_paths:
            for fingerprint, result in found.results.items():
                if blobs := [blob for blob in result.blobs() if blob.path in changed_paths]:
                    doubtful[fingerprint] = blobs
        self._files.compare_with_hashes({blob for blobs in doubtful.values() for blob in blobs})
        intact_paths = self._files.stamps
        damaged = {each for each, blobs in doubtful.items() if any(blob.path not in intact_paths for blob in blobs)}
        self._results[kind].update((each, result) for each, result in found.results.items() if each not in damaged)
        return doubtful.keys() - damaged

    def save(self, kind: str, fingerprint: str, result: Result) -> None:
        """Write a result's record, once all its files are written."""
        stamps = self._files.stamps
        stamps.update(stamps_of(self._folder, [blob for blob in result.blobs() if blob.path not in stamps]))
        write_record(self._folder, kind, fingerprint, result, _stamps_of_files([result], stamps))
        self._results[kind][fingerprint] = result
        self._newer_than_manifests.add(fingerprint)

    def forget(self, kind: str, fingerprint: str) -> None:
        """Have a result read again when it is next asked for, since another process may replace it."""
        self._results[kind].pop(fingerprint, None)

    def save_manifests(self, kind: str, current: Mapping[str, Collection[str]]) -> None:
        """Make each manifest list those of these fingerprints that have a result, unless it does already."""
        results = self._results[kind]
        outdated = {}
        for path, fingerprints in current.items():
            stored = {each: result for each in fingerprints if (result := results.get(each))}
            if stored.keys() != self._in_manifest.get(path, set()) or not self._newer_than_manifests.isdisjoint(stored):
                outdated[path] = stored
        list(read_ahead(lambda path: self._save_manifest(path, outdated[path]), outdated, self._threads))
        for stored in outdated.values():
            self._newer_than_manifests.difference_update(stored)

    def _save_manifest(self, path: str, results: dict[str, Result]) -> None:
        write_manifest(self._folder, path, Manifest(results, _stamps_of_files(results.values(), self._files.stamps)))
        self._in_manifest[path] = set(results)


def _stamps_of_files(results: Iterable[Result], stamps: Mapping[str, str]) -> dict[str, str]:
    """Return the stamp of every file of these results. One that is unknown is empty, which matches no file."""
    return {blob.path: stamps.get(blob.path, "") for result in results for blob in result.blobs()}
