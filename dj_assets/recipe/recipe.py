"""The whole recipe, and what follows from how its datasets refer to one another."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from dj_assets.recipe.blend import Blend, Member
from dj_assets.recipe.dataset import DatasetConfig
from dj_assets.recipe.machine import ComputeSettings, ModelSettings
from dj_assets.recipe.operation import Schedule, Watch
from dj_assets.recipe.source import SourceConfig
from dj_assets.recipe.splits import ALL_TRAIN, Split
from dj_assets.settings import Mistake, Settings
from dj_assets.values import Location, Name


class Recipe(Settings):
    """The names of models, datasets, splits and blends have ASCII letters, digits and underscores."""

    output: Location = "out"
    """A folder, or a `gs://` or `s3://` URL."""
    partitions: PositiveInt = 8
    """How many partitions Dagster sees, with keys from `"0"`."""
    compute: ComputeSettings = ComputeSettings()
    """What a run may use."""
    watch: Watch = Watch()
    """For the sensor."""
    schedule: Schedule | None = None
    """Runs by the clock."""
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    """Language models, for `qa` and `judge`."""
    datasets: dict[Name, DatasetConfig] = Field(default_factory=dict)
    """Each is published as `<name>.yaml`."""
    blends: dict[Name, Blend] = Field(default_factory=dict)
    """Mixtures of datasets. Each is published as `<name>.yaml`."""

    @model_validator(mode="after")
    def _makes_something(self) -> Self:
        if not (self.datasets or self.blends):
            raise Mistake('"datasets" is missing or empty. Add one, or a blend of datasets that are prepared already.')
        return self

    def ancestry(self, name: str) -> Iterator[str]:
        """This dataset, the one that it is made from, and so on."""
        yield name
        if parent := self.datasets[name].parent:
            yield from self.ancestry(parent)

    def root(self, name: str) -> str:
        """The dataset whose pieces this one has: one with a source, or a pool."""
        return list(self.ancestry(name))[-1]

    def source(self, name: str) -> SourceConfig:
        """A pool's members have one kind of rows, so the first stands for all."""
        root = self.datasets[self.root(name)]
        return root.source or self.source(root.pooled[0])

    def splits(self, name: str) -> dict[str, Split]:
        """A pool without its own has those of all its members, of which only the names mean anything."""
        root = self.datasets[self.root(name)]
        pooled = {part: split for member in root.pooled for part, split in self.splits(member).items()}
        return root.splits or pooled or ALL_TRAIN

    def has_pairs(self, name: str) -> bool:
        dataset = self.datasets[name]
        return bool(dataset.qa or (dataset.from_ and all(map(self.has_pairs, dataset.from_))))

    def lender(self, name: str) -> str | None:
        """The dataset whose vocabulary this one applies. Anything else under `vocabulary.from` is a folder."""
        vocabulary = self.datasets[name].vocabulary
        return vocabulary.from_ if vocabulary and vocabulary.from_ in self.datasets else None

    def reached_by(self, blend: str, split: str) -> Iterator[tuple[Member, str]]:
        """Every member under a split of a blend, through the blends that it names, with the split that it takes."""
        for _, member, part in self.blends[blend].splits[split].walk((), split):
            yield member, part
            if member.dataset in self.blends:
                yield from self.reached_by(member.dataset, part)

    def drawn_by(self, name: str, split: str) -> Iterator[tuple[str, str]]:
        """The recipe's datasets, each with a split, that a split of a blend comes down to."""
        if name not in self.blends:
            yield name, split
            return
        for member, part in self.reached_by(name, split):
            if member.dataset in self.datasets:
                yield member.dataset, part

    def needs(self, name: str) -> list[str]:
        """The datasets and blends that this one names."""
        if name in self.blends:
            members = [member for _, member, _ in self.blends[name].walk(name)]
            named = [member.dataset for member in members if member.dataset]
            named += [aux.dataset for member in members for aux in member.aux.values() if aux.dataset]
        else:
            dataset = self.datasets[name]
            named = [other for other in (*dataset.from_, self.lender(name), *dataset.against) if other]
        return list(dict.fromkeys(named))
