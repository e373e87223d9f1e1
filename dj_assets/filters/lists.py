"""Takes the entries out of the files that filters name: lists of words, lists of sites, and evaluation sets.

`dj_assets.io.lists` reads the files. That module loads Polars and PyArrow, and every command loads the filters, so it
is imported only inside functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from dj_assets.filters.base import Rule, Supplies
from dj_assets.io.list_files import ListFile
from dj_assets.settings import RecipeError, unknown_name_message

if TYPE_CHECKING:
    import pyarrow as pa

    from dj_assets.io.lists import Record
    from dj_resources.compute import Compute

T = TypeVar("T")

ALL_LANGUAGES = "all"
BATCH_CHARACTERS = 1 << 19
MIN_RECORD_LIMIT = 1_000_000
"""A record may have this many characters however low `compute.memory` is."""
MAX_BATCH_ENTRIES = 1 << 16
MAX_LANGUAGES = 1000
"""No more keys than about this many are remembered, to suggest one in place of a misspelt language."""
MEMORY_PER_CHARACTER = 128
"""Cutting a text into words and hashing them takes up to this many bytes for each character, for a moment."""
LIST_MEMORY_SHARE = 2 / 3
"""The share of `compute.memory` that a dataset's lists may take. The rest is for the batches of rows."""
MIN_LIST_MEMORY = 64_000_000
"""Lists may take this many bytes however low `compute.memory` is."""


def list_memory(compute: Compute) -> int:
    """Return how many bytes the lists of all of a dataset's filters may take together."""
    return max(int(compute.memory * LIST_MEMORY_SHARE), MIN_LIST_MEMORY)


def leave_room_for_lists(
    batches: Iterable[pa.RecordBatch], rules: Iterable[Rule], compute: Compute
) -> Iterator[pa.RecordBatch]:
    """Yield the rows that these rules are to run on, in batches that fit in the memory which their lists leave."""
    if not any(rule.files for rule in rules):
        yield from batches
        return
    max_bytes = compute.batch_bytes_within(int(compute.memory * (1 - LIST_MEMORY_SHARE)))
    for batch in batches:
        part_count = max(1, round(batch.nbytes / max_bytes))
        part_rows = math.ceil(len(batch) / part_count)
        for start in range(0, len(batch), part_rows):
            yield batch.slice(start, part_rows)


class ListSupplies(Supplies, Protocol):
    """What the built-in filters need of their supplies, beyond what a user's filter is offered."""

    def list_files(self, setting: str) -> list[ListFile]:
        """Return the files that a setting listed in `files` names."""

    def reserve_memory(self, setting: str, size: int) -> None:
        """Note that the filter's lists now need this many bytes in all. Raise if that does not fit."""


class Lists:
    """The files that one setting of a filter names, which are read a batch at a time."""

    def __init__(self, supplies: Supplies, setting: str, encoding: str | None) -> None:
        from dj_assets.io.lists import ListReader

        self._supplies = cast(ListSupplies, supplies)
        self._setting = setting
        self._max_record_size = max(list_memory(supplies.compute) // MEMORY_PER_CHARACTER, MIN_RECORD_LIMIT)
        files = self._supplies.list_files(setting)
        self._readers = [ListReader(file, encoding, self._max_record_size) for file in files]

    def reserve_memory(self, size: int) -> None:
        """Raise if what has been read so far, which takes this many bytes once it is hashed, does not fit."""
        self._supplies.reserve_memory(self._setting, size)

    def records(self, fields: tuple[str, ...]) -> Iterator[Record]:
        """Yield the records of evaluation sets."""
        for reader in self._readers:
            yield from reader.records(fields)

    def lines(self) -> Iterator[str]:
        """Yield texts that have one entry to a line, whatever the format. Comments and blank lines are left in."""
        from dj_assets.io.lists import Lines

        for reader in self._readers:
            for part in reader.entries():
                yield from strings_in(part.text if isinstance(part, Lines) else part)

    def words(self, language: str) -> Iterator[str]:
        """Yield the words and phrases.

        Where the words are in a JSON object or in a table, the keys or the columns are taken for languages, and only
        the words under `language` are yielded, unless that is `ALL_LANGUAGES`.
        """
        from dj_assets.io.lists import Lines

        languages: dict[str, None] = {}  # A set that keeps its order.
        for reader in self._readers:
            for part in reader.entries():
                if isinstance(part, Lines):
                    yield from _entries_of(part.text)
                elif isinstance(part, dict) and language != ALL_LANGUAGES:
                    if language in part or len(languages) < MAX_LANGUAGES:
                        languages.update(dict.fromkeys(filter(None, part)))
                    yield from strings_in(part.get(language))
                else:
                    yield from strings_in(part)
        if languages and language not in languages:
            raise RecipeError(unknown_name_message("language in the list", language, languages), "lang")

    def in_batches(self, items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
        """Yield the items in lists that are small enough to work on. `size_of` counts an item's characters."""
        batch = []
        batch_size = 0
        for item in items:
            size = size_of(item)
            if size > self._max_record_size:
                raise RecipeError(
                    f"a text here has over {self._max_record_size:,} characters. Split it up, or raise compute.memory.",
                    self._setting,
                )
            batch.append(item)
            batch_size += size
            if batch_size >= BATCH_CHARACTERS or len(batch) == MAX_BATCH_ENTRIES:
                self._supplies.compute.stop_if_cancelled()
                yield batch
                batch = []
                batch_size = 0
        if batch:
            yield batch


def strings_in(value: Any, fields: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the strings in a value, at any depth. With `fields`, yield only those under a key of one of these names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from strings_in(item, () if key in fields else fields)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, fields)
    elif isinstance(value, str) and not fields:
        yield value.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair, and UTF-8 cannot.


def _entries_of(text: str) -> list[str]:
    """Return the lines of a text, without blank lines and `# comments`."""
    lines = [line.strip() for line in text.splitlines()]
    return [line for line in lines if line and not line.startswith("#")]
