"""What a recipe's assets, jobs, sensors and resources are called, so that several recipes can share a code location."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import dagster as dg

from dj_assets.engine.step import Step
from dj_assets.graph.compat.definitions import op_name_of
from dj_assets.recipe import Recipe


@dataclass(frozen=True)
class DagsterNames:
    """The names of one recipe's definitions. An argument called `name` is that of a dataset or a blend."""

    prefix: tuple[str, ...]
    """The first parts of every asset key."""
    namespace: str
    """The start of the names of the recipe's jobs, sensors and resources, such as `dj_web`."""
    owns_location: bool = False
    """Whether the recipe has the code location to itself."""

    @classmethod
    def for_recipe(cls, recipe: Recipe, key_prefix: str | Sequence[str] | None, owns_location: bool = False) -> Self:
        if isinstance(key_prefix, str):
            key_prefix = key_prefix.split("/")
        prefix = tuple(key_prefix or ())
        # Two recipes with one prefix cannot share a dataset's name, so the first name tells them apart.
        first_name = [*recipe.datasets, *recipe.blends][0]
        return cls(prefix, _identifier("dj", *prefix, first_name), owns_location)

    def asset_key(self, name: str, last_part: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, name, last_part])

    def step_key(self, step: Step) -> dg.AssetKey:
        """Return the key of a step's asset."""
        return self.asset_key(step.name, step.stage)

    def op_name(self, step: Step) -> str:
        return op_name_of(self.step_key(step))

    def group_name(self, name: str) -> str:
        return _identifier(*self.prefix, name)

    def scoped(self, base_name: str) -> str:
        """Return the name of a resource, a job or a sensor with the recipe's namespace in front."""
        return f"{self.namespace}_{base_name}"

    def scoped_if_shared(self, base_name: str) -> str:
        """Return the name of a job or a sensor that people look for: short, unless another recipe could have it."""
        return base_name if self.owns_location else self.scoped(base_name)

    def materialize_job(self, named_by: str | None) -> str:
        """Return the name of the job for the assets whose partitions come from the dataset `named_by`.

        That dataset has a `partition_by`. With None, it is the job for the assets that have numbered partitions.
        """
        return self.scoped(f"materialize_{named_by}" if named_by else "materialize")

    @property
    def catch_up_job(self) -> str:
        return self.scoped_if_shared("catch_up")

    @property
    def scheduled_catch_up_job(self) -> str:
        """The catch-up job as the schedule names it, which is always with the namespace."""
        return self.scoped("catch_up")

    @property
    def find_file_job(self) -> str:
        return self.scoped_if_shared("find_file")

    @property
    def survey_job(self) -> str:
        return self.scoped("survey")


def key_as_text(key: dg.AssetKey) -> str:
    """Return an asset key as the UI writes it, such as `web/ingest`."""
    return "/".join(key.path)


def _identifier(*parts: str) -> str:
    """Join the parts with underscores, and replace each character that Dagster does not allow in a name."""
    return "".join(char if char.isascii() and char.isalnum() else "_" for char in "_".join(parts))
