"""Makes a blend's leaves: finds each one's samples, and writes what Energon needs to load just those."""

from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from dj_assets.blends import join_index
from dj_assets.blends.external import Site, is_metadataset
from dj_assets.blends.mixture import Leaf
from dj_assets.blends.sample_index import SampleIndex
from dj_assets.blends.selection import Selection, bounds, by_shard, cut, exclusions, without_samples
from dj_assets.blends.views import split_config, write_view
from dj_assets.energon.prepared import CRUDE, META, Address, PreparedDataset
from dj_assets.energon.yaml_files import metadataset
from dj_assets.publish.facts import PublishFacts
from dj_assets.publish.version_writer import VersionWriter
from dj_assets.recipe import Member, Recipe
from dj_assets.recipe.blend_validation import in_rows
from dj_assets.recipe.member_settings import Range
from dj_assets.recipe.serialize import serialize
from dj_assets.settings import Mistake, Place, quoted, unknown_name_message
from dj_assets.store.records import Result


class Scope(NamedTuple):
    """What a member has from the levels around it, and from itself."""

    split: str
    subset: Range = Range()
    subflavors: Mapping[str, Any] = {}
    multiplier: int | None = 1
    is_epochized: bool = False

    def inside(self, member: Member) -> "Scope":
        outer, own = self.multiplier, member.shuffle_over_epochs_multiplier
        return Scope(
            member.split_part or self.split,
            member.subset.range.within(self.subset) if member.subset else self.subset,
            {**member.subflavors, **self.subflavors},
            None if outer is None or own is None else -1 if -1 in (outer, own) else outer * own,
            self.is_epochized or bool(member.blend_epochized or member.budget),
        )

    def settings(self) -> dict[str, Any]:
        flavors = {"subflavors": dict(sorted(self.subflavors.items()))} if self.subflavors else {}
        return flavors | ({"shuffle_over_epochs_multiplier": self.multiplier} if self.multiplier != 1 else {})


def rendered(value: Any, folder: Address) -> Any:
    """With each address as a file in that folder has to write it."""
    if isinstance(value, Address):
        return value.seen_from(folder)
    if isinstance(value, dict):
        return {key: rendered(item, folder) for key, item in value.items()}
    return [rendered(item, folder) for item in value] if isinstance(value, list) else value


def _subset(found: tuple[int, int] | None) -> dict[str, Any]:
    return {"subset": {"range": list(found)}} if found else {}


class Leaves:
    """Of one split of a blend."""

    def __init__(self, contents: VersionWriter, published: Mapping[str, Result], split: str) -> None:
        self._contents, self._published, self._split = contents, published, split
        self._output = Address(contents.task.output.location, True)
        self._version = self._output / contents.folder
        self._lookups: dict[Address, SampleIndex] = {}
        self._made = Counter[str]()
        self.warnings: list[tuple[str, Place]] = []

    def _next(self, folder: str) -> str:
        self._made[folder] += 1
        return f"{folder}/{self._split}-{self._made[folder]}"

    def _lookup(self, data: PreparedDataset) -> SampleIndex:
        if data.uuid is None:
            raise Mistake(f"this looks samples up by key, and {data.address.location} has no {META}/index.sqlite.")
        if data.address not in self._lookups:
            self._lookups[data.address] = SampleIndex(self._contents.task, data)
        return self._lookups[data.address]

    def _ours(self, name: str) -> Address:
        return self._output / str(self._published[name].facts_as(PublishFacts)["version"])

    def _select(self, site: Site, member: Member, scope: Scope) -> Selection:
        name = member.dataset or str(member.path)
        data = site.prepared(member, self._ours(name) if member.dataset else site.address(name))
        shards = data.shards(scope.split)
        if shards is None and member.path:
            raise Mistake(
                unknown_name_message(f"split of {name}", scope.split, data.splits) + " Set split_part to use it."
            )
        if not shards:
            raise Mistake(f'the split "{scope.split}" of "{name}" has no rows. Give it some, or leave it out here.')
        excluded = data.excluded
        if member.exclude:
            entries, unmatched = exclusions(site.to_exclude(member), self._lookup(data))
            excluded |= entries
            if unmatched:
                found = f'"{name}" has no sample for {len(unmatched):,} of these, such as {quoted(unmatched[:3])}.'
                why = _why_ids_miss(site.context.recipe, name) if member.dataset else ""
                self.warnings.append((found + why, site.under("exclude").place))
        kept = [shard for shard in shards if shard not in excluded]
        subset = bounds(scope.subset, sum(data.counts[shard] for shard in kept), name)
        runs = cut(kept, data.counts, subset)
        spanned = sum(run.end - run.start for run in runs)
        if subset and runs and scope.is_epochized:
            # Energon paces a member of an epoch by the length of its shards, whatever its subset.
            excluded |= set(kept) - {run.shard for run in runs}
            subset = runs[0].start, runs[0].start + spanned
        if by_shard(excluded) and data.uuid is not None:
            runs = without_samples(runs, excluded, self._lookup(data))
        if not runs:
            raise Mistake(f'no sample of the split "{scope.split}" of "{name}" is left. Widen subset, or exclude less.')
        return Selection(data, scope.split, excluded, subset, runs, spanned)

    def _measure(self, member: Member, selection: Selection, unit: str) -> int | None:
        counted = (
            self._published[member.dataset].facts_as(PublishFacts)["splits"][selection.split] if member.dataset else {}
        )
        total: int | None = member.tokens if unit == "tokens" and member.tokens else counted.get(unit)
        has_index, whole = selection.data.uuid is not None, selection.whole
        if total is None:
            return self._lookup(selection.data).weigh(selection.runs, unit) if unit == "bytes" and has_index else None
        if selection.runs == whole:
            return total
        if has_index and unit != "rows":
            weigh = partial(self._lookup(selection.data).weigh, unit=unit if unit in counted else "bytes")
            if all_of_it := weigh(whole):
                return round(total * weigh(selection.runs) / all_of_it)
        return round(total * selection.samples / sum(run.end for run in whole))

    def _view(self, selection: Selection, excluded: frozenset[str], is_joined: bool) -> tuple[Address, str]:
        folder = self._next("views")
        uuid = write_view(self._contents, folder, selection.data, selection.split, excluded, is_joined)
        return self._version / folder, uuid

    def dataset(self, site: Site, member: Member, scope: Scope) -> Leaf:
        selection = self._select(site, member, scope)
        data, is_restricted = selection.data, selection.excluded != selection.data.excluded
        reference: dict[str, Any] = {"path": data.address, "split_part": scope.split}
        if data.is_jsonl and (member.split_config or member.dataset_config):
            raise Mistake("a JSON Lines dataset has no split_config or dataset_config. Remove it.")
        if member.dataset_config or (is_restricted and member.path):
            reference["path"], _ = self._view(selection, selection.excluded, is_joined=False)
        elif is_restricted:
            name = self._next("splits") + ".json"
            self._contents.put(name, split_config({scope.split: data.splits[scope.split]}, selection.excluded))
            reference["split_config"] = (self._version / name).seen_from(data.address / META)
        elif member.split_config:
            reference["split_config"] = member.split_config
        if member.aux and data.sample_type != CRUDE:
            raise Mistake(f"Energon gives aux to a cooker, and this loads as {data.sample_type}. Make it crude.", "aux")
        for key, aux in member.aux.items():
            address = site.aux(aux) or self._ours(str(aux.dataset))
            reference.setdefault("aux", {})[key] = {"fs_path" if aux.fs_path else "path": address}
        left_out = sum(run.end for run in selection.whole) - selection.samples
        return Leaf(
            member.dataset or str(member.path),
            scope.split,
            site,
            data.sample_type,
            selection.samples,
            cache(partial(self._measure, member, selection)),
            reference | _subset(selection.subset) | scope.settings(),
            selection,
            is_ours=bool(member.dataset),
            notes=[f"{left_out:,} left out"] * bool(left_out),
        )

    def join(self, site: Site, join: Member, scope: Scope) -> Leaf:
        assert join.joiner is not None
        sides, uuids, references = [], [], []
        for step, member in join.members():
            try:
                if is_metadataset(member):
                    raise Mistake(f"Energon joins datasets, and {member.path} is a metadataset. Name a folder.")
                selection = self._select(site.under(*step), member, Scope(member.split_part or scope.split))
                lookup = self._lookup(selection.data)
            except Mistake as mistake:
                raise Mistake(str(mistake), *step, *mistake.at) from None
            sides.append(join_index.Side(member.dataset or str(member.path), step, member.nonmatch, selection, lookup))
            address, uuid = selection.data.address, str(selection.data.uuid)
            if member.path or member.dataset_config or len(sides) == 1:  # The first one's view carries the mends.
                address, uuid = self._view(selection, frozenset(), is_joined=True)
            uuids.append(uuid)
            own = Scope(selection.split, subflavors=member.subflavors).settings()
            references.append({"path": address, "split_part": selection.split, "nonmatch": member.nonmatch} | own)
        # An index is named without its split, so each join has a file of its own, beside which its index lies.
        file, name = self._next("joins") + ".yaml", " + ".join(side.name for side in sides)
        index = join_index.index_name(uuids, [side.nonmatch for side in sides])
        inputs = ["join", *map(_identity, sides)]
        found = self._contents.once(
            f"{file}.cache/{index}", inputs, lambda draft: join_index.write_join_index(draft, sides)
        )
        subset = bounds(scope.subset, found["samples"], name)
        if not (samples := subset[1] - subset[0] if subset else found["samples"]):
            raise Mistake("no sample is left of this join. Check the members' keys, and any subset.")
        written = {
            "join": references if 0 in join.join else dict(zip(join.join, references, strict=True)),
            "joiner": join.joiner.model_dump(by_alias=True, exclude_none=True),
        }
        self._contents.put(
            file, metadataset({self._split: rendered(written | _subset(subset), self._version / "joins")})
        )

        def measure(unit: str) -> int | None:
            """By the members' averages."""
            pairs = zip(join.join.values(), (side.selection for side in sides), strict=True)
            means = [size / each.samples for member, each in pairs if (size := self._measure(member, each, unit))]
            return samples if unit == "rows" else round(sum(means) * samples) or None

        notes = [
            f"{missing:,} {'skipped' if side.nonmatch == 'skip' else 'None'} for lack of {serialize(side.name)}"
            for side, missing in zip(sides[1:], found["missing"], strict=True)
            if missing
        ]
        notes += [f"{found['samples'] - samples:,} left out"] * bool(subset)
        reference = {"path": self._version / file, "split_part": self._split} | scope.settings()
        is_ours = all(member.dataset for member in join.join.values())
        return Leaf(
            name, scope.split, site, join.joiner.sample_type, samples, cache(measure), reference, None, is_ours, notes
        )


def _why_ids_miss(recipe: Recipe, name: str) -> str:
    """Where an id that matches no sample may still be in the data."""
    if not in_rows(recipe, name):
        return " Its samples hold many rows each, so rows with these ids stay in. Drop them from the dataset."
    if any(recipe.datasets[each].stage_config("qa") for each in recipe.ancestry(name)):
        return " A pair has a key of its own, so the pairs of documents with these ids stay in. List the pairs' keys."
    if pooled := recipe.datasets[recipe.root(name)].pooled:
        return f' A pooled row has the name of its dataset in front, as in "{pooled[0]}-<id>". Write them so.'
    return ""


def _identity(side: join_index.Side) -> Any:
    data = side.selection.data
    listed = [list(data.counts.items()), data.splits, side.selection.split, sorted(side.selection.excluded)]
    return [data.uuid, listed, side.nonmatch]
