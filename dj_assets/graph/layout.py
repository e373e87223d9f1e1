"""A recipe's steps as Dagster sees them: what each is called, how it is partitioned, and which job has it."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

import dagster as dg

from dj_assets.graph.names import Names
from dj_assets.plan.pieces import Piece
from dj_assets.plan.plan import Plan
from dj_assets.plan.step import PieceStep, Step
from dj_assets.recipe import RecipeFile
from dj_assets.settings import no_such
from dj_assets.stages.pipeline import build_pipelines
from dj_resources.errors import UserError

GPU_POOL = "gpu"
SURVEY, CATCH_UP = "survey", "catch_up"
"""The jobs that have no assets."""
KEYS_AT_ONCE = 10_000  # SQLite limits the values in one statement.

Scheme = str | None
"""The dataset whose `partition_by` names the partitions, or None for the static ones."""


class Layout:
    def __init__(self, file: RecipeFile, names: Names, policy: dg.BackfillPolicy) -> None:
        self.file, self.names, self.policy = file, names, policy
        self.pipelines = build_pipelines(file)
        self.steps = [step for pipeline in self.pipelines.values() for step in pipeline.steps]
        if (mode := os.environ.get("DJ_PARTITIONS") or "named") not in ("named", "static"):
            raise UserError(f"DJ_PARTITIONS: {no_such('choice', mode, ['named', 'static'])}")
        self.named = [name for name, each in file.recipe.datasets.items() if each.partition_by and mode == "named"]

    @property
    def is_spread(self) -> bool:
        """Whether runs get machines of their own."""
        return self.policy.max_partitions_per_run is not None

    def scheme(self, step: Step) -> Scheme:
        """A merge has no partitions, and goes with those of its dataset."""
        if step.name not in self.file.recipe.datasets:
            return None
        [root] = step.sources() if isinstance(step, PieceStep) else [self.file.recipe.root(step.name)]
        return root if root in self.named else None

    @cached_property
    def definitions(self) -> dict[Scheme, dg.PartitionsDefinition]:
        static = dg.StaticPartitionsDefinition(list(map(str, range(self.file.recipe.partitions))))
        return {
            None: static,
            **{name: dg.DynamicPartitionsDefinition(name=self._store_name(name)) for name in self.named},
        }

    def job_name(self, scheme: Scheme) -> str:
        return self.names.scoped(f"materialize_{scheme}" if scheme else "materialize")

    @property
    def job_names(self) -> set[str]:
        return {*map(self.job_name, self.definitions), *map(self.names.scoped, (SURVEY, CATCH_UP))}

    def pool(self, step: Step) -> str | None:
        return GPU_POOL if step.runs_torch and self.file.recipe.compute.device != "cpu" else None

    def key_of(self, step: Step, piece: Piece) -> str:
        return str(piece.group if self.scheme(step) else piece.partition)

    def keys(self, instance: dg.DagsterInstance, scheme: Scheme) -> Sequence[str]:
        """In the order that ranges go by, which for named ones is the order in which they came."""
        return self.definitions[scheme].get_partition_keys(dynamic_partitions_store=instance)

    def register(self, instance: dg.DagsterInstance, plan: Plan, name: str) -> None:
        """Makes a dataset's named partitions those of its files."""
        store, wanted = self._store_name(name), dict.fromkeys(partition_names(plan, name))
        known = set(instance.get_dynamic_partitions(store))
        added = [key for key in wanted if key not in known]
        for start in range(0, len(added), KEYS_AT_ONCE):
            instance.add_dynamic_partitions(store, added[start : start + KEYS_AT_ONCE])
        for key in known - wanted.keys():
            instance.delete_dynamic_partition(store, key)

    def _store_name(self, name: str) -> str:
        return f"dj_{self.names.group(name)}"


def partition_names(plan: Plan, dataset: str) -> list[str]:
    for name in (names := plan.groups(dataset)):
        if re.search("[\\x00-\\x1f\\ud800-\\udfff]", name):
            message = f"Dagster cannot name a partition {name!a}. Rename the file, or match less of its path."
            raise plan.file.error(message, "datasets", dataset, "partition_by")
    return names


def range_tags(keys: Sequence[str]) -> dict[str, str]:
    """For a run over these partitions, which follow one another."""
    if len(keys) <= 1:
        return {"dagster/partition": keys[0]} if keys else {}
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
