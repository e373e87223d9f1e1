"""Matches the samples of a join's members by key, and writes the index from which Energon reads the joined samples.

A join merges the samples that have the same key (a sample's name) in several datasets, which are its members or sides.
Energon, the data loader, finds them through that index. The first member is the primary, which decides which keys there
are and in what order. Each of its keys is looked up in every other member.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from dj_assets.blends.selection import Selection
from dj_assets.columnar.arrays import NumpyArray
from dj_assets.energon.index_reader import KeyMatches, SampleIndex
from dj_assets.energon.join_index import (
    JOIN_INDEX_DTYPE,
    NO_MATCH,
    NUMBERS_PER_MEMBER,
    join_index_header,
)
from dj_assets.energon.meta_files import excluded_keys_by_shard
from dj_assets.recipe import Member
from dj_assets.settings import KeyPath, RecipeError, quoted

EXAMPLES_IN_ERROR = 3
NOT_IN_SPLIT = -1


class JoinSide(NamedTuple):
    """One member of a join, with its samples."""

    member: Member
    place: KeyPath
    """The keys that lead from the join to the member in the recipe."""
    selection: Selection
    sample_index: SampleIndex

    @property
    def name(self) -> str:
        return self.member.dataset_or_path

    def index_inputs(self) -> list[Any]:
        """Return all that the join's index depends on in this member, as JSON."""
        dataset = self.selection.dataset
        shards = [list(dataset.counts.items()), dataset.splits, self.selection.split, sorted(self.selection.excluded)]
        return [dataset.uuid, shards, self.member.nonmatch]


class JoinCounts(TypedDict):
    samples: int
    """The number of joined samples."""
    missing: list[int]
    """For each member after the primary, how many of the primary's keys it lacks."""


def write_join_index(path: Path, sides: Sequence[JoinSide]) -> JoinCounts:
    """Write the index. Raise a `RecipeError` if the members' keys do not match as their settings demand."""
    primary = sides[0]
    matchers = [_KeyMatcher(side) for side in sides[1:]]
    shard_positions = _shard_positions(primary.selection)
    samples = 0
    with path.open("wb") as file:
        file.write(join_index_header(len(sides)))
        for sample_range in primary.selection.ranges:
            for keys, offsets_and_sizes in primary.sample_index.list_samples(sample_range):
                primary_columns = np.insert(offsets_and_sizes, 0, shard_positions[sample_range.shard], axis=1)
                rows = _joined_rows(keys, primary_columns, matchers)
                file.write(rows.astype(JOIN_INDEX_DTYPE).tobytes())
                samples += len(rows)
    for matcher in matchers:
        matcher.raise_on_mismatch(primary)
    return JoinCounts(samples=samples, missing=[matcher.missing.count for matcher in matchers])


def _joined_rows(keys: Sequence[str], primary_columns: NumpyArray, matchers: Sequence["_KeyMatcher"]) -> NumpyArray:
    """Return the index's rows for some of the primary's keys, without those that `nonmatch: skip` leaves out."""
    all_columns = [primary_columns]
    is_joined = np.ones(len(keys), bool)
    for matcher in matchers:
        columns = matcher.match(keys)
        all_columns.append(columns)
        if matcher.side.member.nonmatch == "skip":
            is_joined &= columns[:, 0] != NO_MATCH
    return np.hstack(all_columns)[is_joined]


def _shard_positions(selection: Selection) -> dict[str, int]:
    """Return the position of each shard within the split, which is how a join's index names a shard."""
    dataset = selection.dataset
    existing_shards = [shard for shard in dataset.splits[selection.split] if shard in dataset.counts]
    return {shard: position for position, shard in enumerate(existing_shards)}


@dataclass
class _KeyTally:
    """Counts keys, and keeps the first few for an error message."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, keys: Sequence[str], key_numbers: NumpyArray) -> None:
        """Count the keys at these positions in `keys`."""
        self.count += len(key_numbers)
        room = EXAMPLES_IN_ERROR - len(self.examples)
        self.examples += [keys[number] for number in key_numbers[:room]]

    def __str__(self) -> str:
        return f"such as {quoted(self.examples)}" if self.count > EXAMPLES_IN_ERROR else quoted(self.examples)


class _KeyMatcher:
    """Finds the primary's keys in one other member, and tallies those that do not have exactly one match."""

    def __init__(self, side: JoinSide) -> None:
        self.side = side
        self.missing = _KeyTally()
        self._in_other_split = _KeyTally()
        self._repeated = _KeyTally()

        selection = side.selection
        shard_numbers = side.sample_index.shard_numbers
        positions = _shard_positions(selection)
        shards_in_use = set().union(*selection.dataset.splits.values()) - selection.excluded
        # These two arrays have one item for each shard, by the shard's number in the member's index.
        self._position_in_split = np.array([positions.get(shard, NOT_IN_SPLIT) for shard in shard_numbers])
        self._is_in_use = np.array([shard in shards_in_use for shard in shard_numbers])

        self._excluded_samples: set[tuple[int | None, str]] = set()
        """Each excluded sample, as its shard's position in the member's index and its key."""
        for shard, keys in excluded_keys_by_shard(selection.excluded).items():
            self._excluded_samples.update((shard_numbers.get(shard), key) for key in keys)

    def match(self, keys: Sequence[str]) -> NumpyArray:
        """Return this member's columns of the index, with one row for each key."""
        in_any_split = self._find_unless_excluded(keys)
        matches = in_any_split.where(self._position_in_split[in_any_split.shard_numbers] != NOT_IN_SPLIT)
        shard_positions = self._position_in_split[matches.shard_numbers]
        columns = np.full((len(keys), NUMBERS_PER_MEMBER), NO_MATCH, JOIN_INDEX_DTYPE)
        columns[matches.key_numbers] = np.column_stack([shard_positions, matches.offsets, matches.sizes])

        matches_per_key = np.bincount(matches.key_numbers, minlength=len(keys))
        self.missing.add(keys, np.flatnonzero(matches_per_key == 0))
        self._repeated.add(keys, np.flatnonzero(matches_per_key > 1))
        self._in_other_split.add(keys, np.setdiff1d(in_any_split.key_numbers, matches.key_numbers))
        return columns

    def _find_unless_excluded(self, keys: Sequence[str]) -> KeyMatches:
        matches = self.side.sample_index.find(keys)
        matches = matches.where(self._is_in_use[matches.shard_numbers])
        if not self._excluded_samples:
            return matches
        matched_keys = [keys[number] for number in matches.key_numbers.tolist()]
        samples = zip(matches.shard_numbers.tolist(), matched_keys, strict=True)
        return matches.where(np.array([sample not in self._excluded_samples for sample in samples], bool))

    def raise_on_mismatch(self, primary: JoinSide) -> None:
        """Raise a `RecipeError` if the tallies show that the join is not what the user can have meant."""
        if message := self._mismatch_message(primary):
            raise RecipeError(message, *self.side.place)

    def _mismatch_message(self, primary: JoinSide) -> str | None:
        name = self.side.member.label
        total = primary.selection.samples
        of_the_keys = f'of the {total:,} keys in the split "{primary.selection.split}" of {primary.member.label}'
        if self._repeated.count:
            return (
                f"{self._repeated.count:,} {of_the_keys} come more than once in {name}: {self._repeated}."
                " Exclude the copies."
            )
        if self._in_other_split.count:
            return (
                f"{self._in_other_split.count:,} {of_the_keys} are in another split of {name}:"
                f" {self._in_other_split}. Give both the same splits."
            )
        if self.missing.count == total:
            first_keys, _ = next(self.side.sample_index.list_samples(self.side.selection.ranges[0]))
            return (
                f"none {of_the_keys} is in {name}. They are {self.missing}, and it has"
                f" {quoted(first_keys[:EXAMPLES_IN_ERROR])}. Give both the same source.id,"
                " and join no dataset whose steps split its rows."
            )
        if self.missing.count and self.side.member.nonmatch == "error":
            return (
                f"{self.missing.count:,} {of_the_keys} are missing from {name}: {self.missing}."
                " Set nonmatch: skip to leave them out, or nonmatch: none to give the joiner None."
            )
        return None
