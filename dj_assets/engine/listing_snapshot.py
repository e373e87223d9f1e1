"""A source's listing in a few bytes, so that several processes can work on the same files while new ones arrive."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import xxhash

from dj_assets.io.source_file import SourceFile


class ListingSnapshot(NamedTuple):
    """It holds no names, only enough to find the same files again in a later listing."""

    newest: int
    """When its newest file was written, by the storage's own clock."""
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
        newest, _, digest = text.partition(".")
        return cls(int(newest), digest)

    def __str__(self) -> str:
        return f"{self.newest}.{self.digest}"

    def select(self, files: list[SourceFile], published: Callable[[], Collection[str]]) -> list[SourceFile] | None:
        """Picks its files out of a later listing. Gives None if anything but the arrival of new files has happened.

        `published` gives the names of the files in the published version.
        """
        earlier = _without_later(files, self.newest, published)
        return earlier if earlier and ListingSnapshot.of(earlier) == self else None

    def select_at_rest(
        self, files: list[SourceFile], published: Callable[[], Collection[str]]
    ) -> list[SourceFile] | None:
        """Like `select`, but a file of its own that has been written to since is left out with the later ones."""
        if exact := self.select(files, published):
            return exact
        # If a published file is gone, its rows may be in a later one, as after a rename.
        is_any_gone = not {file.name for file in files}.issuperset(published())
        return None if is_any_gone else _without_later(files, self.newest, published)


def _without_later(
    files: list[SourceFile], time: int, published: Callable[[], Collection[str]]
) -> list[SourceFile] | None:
    """Leaves out the files written after this time. None if one is published, since the next version would lose it."""
    later = {file.name for file in files if file.entry.written > time}
    if later and not later.isdisjoint(published()):
        return None
    return [file for file in files if file.name not in later]
