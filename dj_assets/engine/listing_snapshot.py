"""A source's listing in a few bytes, so that several processes can work on the same files while new ones arrive.

A file's stamp is a string that changes when the file is written, such as its size and times.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import xxhash

from dj_assets.io.source_file import SourceFile

PublishedNames = Callable[[], Collection[str]]
"""Gives the names of the files in the dataset's published version. It is called only if they are needed."""


class ListingSnapshot(NamedTuple):
    """Enough to pick the same files out of a later listing. It has no file names, so it fits in a Dagster run's tag."""

    newest: int
    """When its newest file was written, in nanoseconds by the storage's own clock."""
    digest: str
    """A hash of its files' names and stamps."""

    @classmethod
    def of(cls, files: Sequence[SourceFile]) -> "ListingSnapshot":
        digest = xxhash.xxh3_64()
        for file in files:
            digest.update(f"{file.id}|{file.entry.stamp}\n".encode())
        return cls(max((file.entry.written for file in files), default=0), digest.hexdigest())

    @classmethod
    def parse(cls, text: str) -> "ListingSnapshot":
        """Read what `str` wrote."""
        newest, _, digest = text.partition(".")
        return cls(int(newest), digest)

    def __str__(self) -> str:
        return f"{self.newest}.{self.digest}"

    def select(self, files: list[SourceFile], published_names: PublishedNames) -> list[SourceFile] | None:
        """Pick the snapshot's files out of a later listing.

        Return None if anything has happened since, other than the arrival of new files.
        """
        earlier_files = self._without_later_files(files, published_names)
        if earlier_files and ListingSnapshot.of(earlier_files) == self:
            return earlier_files
        return None

    def select_at_rest(self, files: list[SourceFile], published_names: PublishedNames) -> list[SourceFile] | None:
        """Like `select`, but if one of the snapshot's files has been written to since, just leave it out."""
        if unchanged_files := self.select(files, published_names):
            return unchanged_files
        # If a published file is gone, its rows may be in a later one, as after a rename.
        listed_names = {file.name for file in files}
        if not listed_names.issuperset(published_names()):
            return None
        return self._without_later_files(files, published_names)

    def _without_later_files(self, files: list[SourceFile], published_names: PublishedNames) -> list[SourceFile] | None:
        """Return the files that were last written no later than `newest`.

        Return None if a later file is published already, because the next version would then lose its rows.
        """
        later_names = {file.name for file in files if file.entry.written > self.newest}
        if later_names and not later_names.isdisjoint(published_names()):
            return None
        return [file for file in files if file.name not in later_names]
