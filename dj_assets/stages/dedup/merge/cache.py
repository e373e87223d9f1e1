"""Keeps what each phase of the merge made the last time, so that the next merge does only the work that is new.

A cache is a record like that of any result, but at a fixed address, so each merge replaces it. It says which pieces it
was made from. It is therefore of use whichever run wrote it, and no result depends on whether it exists.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dj_assets.engine.step import Step
from dj_assets.store.hashing import hash_json
from dj_assets.store.records import Result, load_result, record_path, save_result
from dj_resources.storage import Folder

CACHE_KIND = "dedup_cache"


class Cache(NamedTuple):
    address: str

    @classmethod
    def of(cls, step: Step, *phase: Any) -> "Cache":
        """Return the cache of one phase of a step's work. Other code or settings have another."""
        return cls(hash_json([str(step), step.code_version(), *phase]))

    @property
    def record(self) -> str:
        return record_path(CACHE_KIND, self.address)

    def update(self, folder: Folder, make: Callable[[Result], Result]) -> Result:
        """Replace the cached result by what `make` makes from it. A lost or damaged one counts as an empty result."""
        from dj_assets.store.sorted_files import DamagedFile

        previous = load_result(folder, CACHE_KIND, self.address) or Result()
        try:
            result = make(previous)
        except DamagedFile:
            if all(folder.stat(blob.path) for blob in previous.blobs()):  # The file was one of the inputs.
                raise
            result = make(Result())
        save_result(folder, CACHE_KIND, self.address, result)
        return result


class MergeCaches(NamedTuple):
    """The caches of a merge that runs in one step."""

    segments: Cache
    matches: Cache
    tables: Cache
