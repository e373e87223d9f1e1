"""Which samples of a dataset a member takes. Energon drops shards, then cuts the subset, then skips samples."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from dj_assets.blends.sample_index import KEYS_AT_ONCE, Run, SampleIndex
from dj_assets.energon.prepared import PreparedDataset
from dj_assets.recipe.member_settings import Range
from dj_assets.settings import Mistake


@dataclass(frozen=True)
class Selection:
    data: PreparedDataset
    split: str
    excluded: frozenset[str]
    """The dataset's own exclusions and the recipe's."""
    subset: tuple[int, int] | None
    runs: list[Run]
    spanned: int
    """Its length to Energon, which counts the samples that it will skip."""

    @property
    def samples(self) -> int:
        return sum(run.end - run.start for run in self.runs)

    @property
    def whole(self) -> list[Run]:
        """The split, with nothing left out."""
        return [Run(shard, 0, self.data.counts.get(shard, 0)) for shard in self.data.shards(self.split) or ()]


def bounds(subset: Range, samples: int, name: str) -> tuple[int, int] | None:
    """None for all of them."""
    if max(subset.first, subset.last or 0) > samples:
        raise Mistake(f'"{name}" has only {samples:,} samples here. Stay within that, or write end.', "subset")
    start, end = subset.of(samples)
    return None if (start, end) == (0, samples) else (start, end)


def cut(shards: Sequence[str], counts: Mapping[str, int], subset: tuple[int, int] | None) -> list[Run]:
    runs, before = [], 0
    for shard in shards:
        start, end = subset or (before, before + counts[shard])
        runs.append(Run(shard, max(start - before, 0), min(end - before, counts[shard])))
        before += counts[shard]
    return [run for run in runs if run.start < run.end]


def by_shard(excluded: Iterable[str]) -> dict[str, set[str]]:
    """The keys of the excluded samples."""
    keys = defaultdict(set)
    for shard, _, key in (entry.partition(".tar/") for entry in excluded):
        if key:
            keys[f"{shard}.tar"].add(key)
    return keys


def without_samples(runs: list[Run], excluded: Iterable[str], lookup: SampleIndex) -> list[Run]:
    keys, left = by_shard(excluded), []
    for run in runs:
        found = lookup.find(list(keys[run.shard])) if run.shard in keys else None
        holes = [] if found is None else found[found[:, 1] == lookup.numbers[run.shard], 2].tolist()
        edges = [run.start - 1, *sorted(hole for hole in holes if run.start <= hole < run.end), run.end]
        left += [Run(run.shard, after + 1, before) for after, before in pairwise(edges) if after + 1 < before]
    return left


def exclusions(names: Sequence[str], lookup: SampleIndex) -> tuple[set[str], list[str]]:
    """Ids, keys and shards as Energon's entries, and the names that match no sample."""
    import polars as pl

    from dj_assets.rows.keys import escape_key

    shards: dict[str, list[str]] = defaultdict(list)
    for shard in lookup.shards:
        for name in {shard, posixpath.basename(shard)}:
            shards[name].append(shard)
    entries = {shard for name in names for shard in shards.get(name, ())}
    rest, unmatched = [name for name in dict.fromkeys(names) if name not in shards], list[str]()
    for start in range(0, len(rest), KEYS_AT_ONCE):
        some = rest[start : start + KEYS_AT_ONCE]
        missing = dict(zip(some, some, strict=True))
        escaped = dict(zip(some, escape_key(pl.Series(some)), strict=True))
        placed = {name: name.partition(".tar/")[2] for name in some if f"{name.partition('.tar/')[0]}.tar" in shards}
        for form in (escaped, missing.copy(), placed):  # An id, a key, or Energon's own `<shard>/<key>`.
            asked = [name for name in form if name in missing]
            for which, shard, *_ in lookup.find([form[name] for name in asked]).tolist():
                entries.add(f"{lookup.shards[shard]}/{form[asked[which]]}")
                missing.pop(asked[which], None)
        unmatched += missing
    for name in unmatched:
        if name.endswith(".tar") and "://" not in name:
            message = f'it has no shard "{name}". A shard is renamed when its rows change, so ids make a safer list.'
            raise Mistake(message, "exclude")
    return entries, unmatched
