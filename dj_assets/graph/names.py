"""What things are called in Dagster, so that several recipes can share a code location."""

from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from dj_assets.engine.step import Step
from dj_assets.recipe import Recipe


@dataclass(frozen=True)
class Names:
    prefix: tuple[str, ...]
    namespace: str
    owns_location: bool = False
    """Whether the recipe has the code location to itself."""

    @classmethod
    def of(cls, recipe: Recipe, key_prefix: str | Sequence[str] | None, owns_location: bool = False) -> "Names":
        prefix = tuple(key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix or ())
        # Two recipes with one prefix cannot share a dataset's name, so the first one's tells them apart.
        return cls(prefix, _identifier("dj", *prefix, next(iter((*recipe.datasets, *recipe.blends)))), owns_location)

    def key(self, name: str, stage: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, name, stage])

    def step_key(self, step: Step) -> dg.AssetKey:
        return self.key(step.name, step.stage)

    def op_name(self, step: Step) -> str:
        return self.step_key(step).to_python_identifier()

    def group(self, name: str) -> str:
        return _identifier(*self.prefix, name)

    def scoped(self, name: str) -> str:
        """For a resource, a job or a sensor."""
        return f"{self.namespace}_{name}"

    def display_name(self, name: str) -> str:
        """For a job or a sensor that people look for by name, which is plain where no other recipe could have it."""
        return name if self.owns_location else self.scoped(name)


def _identifier(*parts: str) -> str:
    return "".join(char if char.isascii() and char.isalnum() else "_" for char in "_".join(parts))
