"""A source's listing in a few bytes, so that several processes can work on the same files while new ones arrive."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import xxhash

from dj_assets.plan.listing import SourceFile


class Snapshot(NamedTuple):
    newest: int
    """When its newest file was written, by the storage's own clock."""
    digest: str
    """A hash of its files' names and stamps."""

    @classmethod
    def of(cls, files: Sequence[SourceFile]) -> "Snapshot":
        digest = xxhash.xxh3_64()
        for file in files:
            digest.update(f"{file.id}|{file.entry.stamp}\n".encode())
        return cls(max((file.entry.written for file in files), default=0), digest.hexdigest())

    @classmethod
    def parse(cls, text: str) -> "Snapshot":
        newest, _, digest = text.partition(".")
        return cls(int(newest), digest)

    def __str__(self) -> str:
        return f"{self.newest}.{self.digest}"

    def select(self, files: list[SourceFile], published: Callable[[], Collection[str]]) -> list[SourceFile] | None:
        """Picks its files out of a later listing. Gives None if anything but the arrival of new files has happened."""
        earlier = written_by(self.newest, files, published)
        return earlier if earlier and Snapshot.of(earlier) == self else None


def written_by(time: int, files: list[SourceFile], published: Callable[[], Collection[str]]) -> list[SourceFile]:
    """The files that were last written at this time or before.

    `published` gives the names of the files in the published version. If one of those would be left out, and the next
    version would lose its rows, the result is empty.
    """
    later = {file.name for file in files if file.entry.written > time}
    if later and not later.isdisjoint(published()):
        return []
    return [file for file in files if file.name not in later]
