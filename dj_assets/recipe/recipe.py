"""The whole recipe, and what follows from how its datasets refer to one another.

A dataset that is made `from` one other has that one as its parent. A dataset that is made from several is a pool, and
those are its members.
"""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from dj_assets.recipe.automation import ScheduleConfig, WatchConfig
from dj_assets.recipe.blend import Blend, Member
from dj_assets.recipe.dataset import DatasetConfig, ShardsConfig
from dj_assets.recipe.resource_settings import ComputeConfig, ModelConfig
from dj_assets.recipe.slurm import SlurmConfig
from dj_assets.recipe.source import SourceConfig
from dj_assets.recipe.splits import ALL_TRAIN, SplitConfig
from dj_assets.settings import RecipeError, Settings
from dj_assets.values import Location, Name


class Recipe(Settings):
    """A whole recipe. Its models, datasets, splits and blends are named with ASCII letters, digits and underscores."""

    output: Location = "out"
    """Everything is written to this folder, or to this `gs://` or `s3://` URL."""
    partitions: PositiveInt = 8
    """Each dataset's work is spread over this many partitions in Dagster. Their keys are `"0"`, `"1"` and so on."""
    spread_merges: bool = False
    """Divides the merges of dedup and vocabularies between the partitions, for a cluster. The output is the same."""
    compute: ComputeConfig = ComputeConfig()
    """This sets the cores, memory and device that a run may use."""
    slurm: SlurmConfig = SlurmConfig()
    """This says what the tasks of `dj-assets run --slurm` ask for."""
    watch: WatchConfig = WatchConfig()
    """This says how the sensors watch the sources."""
    schedule: ScheduleConfig | None = None
    """Dagster runs the recipe at these times."""
    models: dict[Name, ModelConfig] = Field(default_factory=dict)
    """This defines the language models that `qa` and the filter `judge` can name."""
    datasets: dict[Name, DatasetConfig] = Field(default_factory=dict)
    """These are the datasets to make. Each that has shards is published as `<name>.yaml`."""
    blends: dict[Name, Blend] = Field(default_factory=dict)
    """These are mixtures of datasets. Each is published as `<name>.yaml`."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.datasets or self.blends):
            raise RecipeError(
                '"datasets" is missing or empty. Add one, or a blend of datasets that are prepared already.'
            )
        return self

    def ancestry(self, name: str) -> Iterator[str]:
        """Yield this dataset, its parent, that dataset's parent, and so on."""
        yield name
        if parent := self.datasets[name].parent:
            yield from self.ancestry(parent)

    def root(self, name: str) -> str:
        """Return the last dataset in this one's ancestry, which has a source or is a pool. They share their files."""
        return list(self.ancestry(name))[-1]

    def source(self, name: str) -> SourceConfig:
        """Return the source that a dataset's rows come from. For a pool, return the source of its first member."""
        root = self.datasets[self.root(name)]
        return root.source or self.source(root.pooled[0])

    def is_published(self, name: str) -> bool:
        """Return whether this is a blend, or a dataset that has shards."""
        return name in self.blends or self.datasets[name].shards is not None

    def shards(self, name: str) -> ShardsConfig:
        """Return the shard settings of a dataset that is known to have shards."""
        config = self.datasets[name].shards
        assert config is not None
        return config

    def splits(self, name: str) -> dict[str, SplitConfig]:
        """Return a dataset's splits.

        A pool that sets none has those of all its members. Only their names mean anything then, because each row stays
        in the split that its own member gave it.
        """
        root = self.datasets[self.root(name)]
        if root.splits:
            return root.splits
        member_splits: dict[str, SplitConfig] = {}
        for member in root.pooled:
            member_splits |= self.splits(member)
        return member_splits or ALL_TRAIN

    def blend_members(self, blend: str, split: str) -> Iterator[tuple[Member, str]]:
        """Yield every member under one split of a blend, also inside the blends that it names, with its split."""
        for _, member, member_split in self.blends[blend].splits[split].walk((), split):
            yield member, member_split
            if member.dataset in self.blends:
                yield from self.blend_members(member.dataset, member_split)

    def blended_datasets(self, blend: str, split: str) -> Iterator[tuple[str, str]]:
        """Yield each of the recipe's datasets that one split of a blend draws from, with the split that it takes."""
        for member, member_split in self.blend_members(blend, split):
            if member.dataset in self.datasets:
                yield member.dataset, member_split

    def needs(self, name: str) -> list[str]:
        """Return the datasets and blends that this one names, which have to be made before it."""
        if name in self.blends:
            members = [member for _, member, _ in self.blends[name].walk(name)]
            names = [member.dataset for member in members if member.dataset]
            names += [aux.dataset for member in members for aux in member.aux.values() if aux.dataset]
        else:
            names = self.datasets[name].referenced_datasets()
        return list(dict.fromkeys(names))

    def build_order(self) -> list[str]:
        """Return all datasets and blends, each after those that it needs. Raise `CycleError` if there is no order."""
        graph = {name: self.needs(name) for name in (*self.datasets, *self.blends)}
        return list(TopologicalSorter(graph).static_order())
