"""Energon's join index: for each joined sample, where it lies in every member's shards."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dj_assets.blends.sample_index import SampleIndex
from dj_assets.blends.selection import Selection, by_shard
from dj_assets.columnar.arrays import Array
from dj_assets.settings import Mistake, Place, quoted

EXAMPLES = 3
HEADER = struct.Struct("<8sq")


class Side(NamedTuple):
    """A member of a join."""

    name: str
    place: Place
    nonmatch: str
    selection: Selection
    lookup: SampleIndex


def index_name(uuids: Sequence[str], nonmatches: Sequence[str]) -> str:
    """Energon also hashes the exclusions, in an order that differs between processes. So it is told of none."""
    described = (f"\0uuid={uuid}\0excludes=\0nonmatch={rule}\0" for uuid, rule in zip(uuids, nonmatches, strict=True))
    return f"join_index_{hashlib.sha256(''.join(described).encode()).hexdigest()}.bin"


@dataclass
class _Keys:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, keys: Sequence[str], which: Array) -> None:
        self.count += len(which)
        self.examples += [keys[at] for at in which[: EXAMPLES - len(self.examples)]]

    def __str__(self) -> str:
        return ("such as " if self.count > EXAMPLES else "") + quoted(self.examples)


class _Matcher:
    """Finds the primary's keys in one other member."""

    def __init__(self, side: Side) -> None:
        self.side, self.missing, self.elsewhere, self.repeated = side, _Keys(), _Keys(), _Keys()
        selection, numbers = side.selection, side.lookup.numbers
        self._positions = np.full(len(numbers), -1)
        """Of each shard within the split."""
        for position, shard in enumerate(s for s in selection.data.splits[selection.split] if s in numbers):
            self._positions[numbers[shard]] = position
        self._unlisted = np.ones(len(numbers), bool)
        self._unlisted[[numbers[s] for shards in selection.data.splits.values() for s in shards if s in numbers]] = (
            False
        )
        self._unlisted[[numbers[shard] for shard in selection.excluded if shard in numbers]] = True
        self._excluded = {(numbers.get(s), key) for s, keys in by_shard(selection.excluded).items() for key in keys}

    def match(self, keys: Sequence[str]) -> Array:
        """A row for each key: its shard's position, its offset and its size, or -1 three times."""
        found = self.side.lookup.find(keys)
        found = found[~self._unlisted[found[:, 1]]]
        if self._excluded:
            found = found[[(shard, keys[which]) not in self._excluded for which, shard in found[:, :2].tolist()]]
        inside = found[self._positions[found[:, 1]] >= 0]
        places = np.full((len(keys), 3), -1, "<i8")
        places[inside[:, 0]] = np.column_stack([self._positions[inside[:, 1]], inside[:, 3:]])
        self.repeated.add(keys, np.flatnonzero(np.bincount(inside[:, 0]) > 1))
        self.elsewhere.add(keys, np.setdiff1d(found[:, 0], inside[:, 0]))
        self.missing.add(keys, np.flatnonzero(places[:, 0] < 0))
        return places

    def refuse_faults(self, primary: Side) -> None:
        side, total = self.side, primary.selection.samples
        among = f'of the {total:,} keys in the split "{primary.selection.split}" of "{primary.name}"'
        if self.repeated.count:
            message = f'{self.repeated.count:,} {among} come more than once in "{side.name}": {self.repeated}.'
            raise Mistake(f"{message} Exclude the copies.", *side.place)
        if self.elsewhere.count:
            message = f'{self.elsewhere.count:,} {among} are in another split of "{side.name}": {self.elsewhere}.'
            raise Mistake(f"{message} Give both the same splits.", *side.place)
        if self.missing.count == total:
            theirs = next(side.lookup.samples(side.selection.runs[0]))[0][:EXAMPLES]
            message = f'none {among} is in "{side.name}". They are {self.missing}, and it has {quoted(theirs)}.'
            raise Mistake(f"{message} Give both the same source.id.", *side.place)
        if self.missing.count and side.nonmatch == "error":
            message = f'{self.missing.count:,} {among} are missing from "{side.name}": {self.missing}.'
            advice = "Set nonmatch: skip to leave them out, or nonmatch: none to give the joiner None."
            raise Mistake(f"{message} {advice}", *side.place)


def write_join_index(draft: Path, sides: Sequence[Side]) -> dict[str, int | list[int]]:
    """Gives `samples`, and for each member but the first how many of the primary's keys are `missing` from it."""
    primary, matchers = sides[0], [_Matcher(side) for side in sides[1:]]
    selection, samples = primary.selection, 0
    listed = (shard for shard in selection.data.splits[selection.split] if shard in selection.data.counts)
    positions = {shard: position for position, shard in enumerate(listed)}
    with draft.open("wb") as file:
        file.write(HEADER.pack(b"JIDX0001", len(sides)))
        for run in selection.runs:
            for keys, places in primary.lookup.samples(run):
                columns = [np.insert(places, 0, positions[run.shard], axis=1), *(each.match(keys) for each in matchers)]
                keep = np.ones(len(keys), bool)
                for side, column in zip(sides, columns, strict=True):
                    keep &= (column[:, 0] >= 0) | (side.nonmatch != "skip")
                file.write(np.hstack(columns)[keep].astype("<i8").tobytes())
                samples += int(keep.sum())
    for matcher in matchers:
        matcher.refuse_faults(primary)
    return {"samples": samples, "missing": [matcher.missing.count for matcher in matchers]}
