"""A recipe's steps as Dagster sees them: what each is called, how it is partitioned, and which job has it."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import dagster as dg

from dj_assets.engine.pieces import Partitions, Piece
from dj_assets.engine.plan import Plan
from dj_assets.engine.status import partitioning_dataset
from dj_assets.engine.step import DatasetStep, PieceStep, Step
from dj_assets.graph.blends import external_keys
from dj_assets.graph.compat import PARTITION_TAG
from dj_assets.graph.names import Names
from dj_assets.pipeline import build_pipelines
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json

GPU_POOL = "gpu"
SURVEY, CATCH_UP, FIND_FILE = "survey", "catch_up", "find_file"
"""The jobs that have no assets."""
OBSERVE = "observe"
"""The sensor that shows what is stale."""
RANGE_START_TAG, RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
NOT_LISTED = "(files not listed yet)"
KEYS_AT_ONCE = 10_000  # SQLite limits the values in one statement.

Scheme = str | None
"""The dataset whose `partition_by` names the partitions, or None for the static ones."""


class Layout:
    def __init__(
        self, file: RecipeFile, names: Names, policy: dg.BackfillPolicy, upstream: Mapping[str, Sequence[dg.AssetDep]]
    ) -> None:
        self.file, self.names, self.policy = file, names, policy
        self.upstream = upstream
        """By dataset, other people's assets that write its files."""
        self.pipelines = build_pipelines(file)
        self.steps = [step for pipeline in self.pipelines.values() for step in pipeline.steps]
        self._schemes = {step: partitioning_dataset(step) for step in self.steps}
        self.named = [name for name in file.recipe.datasets if name in self._schemes.values()]
        self._deps = {step: self._find_deps(step) for step in self.steps}
        own_versions = {step: step.code_version() for step in self.steps}
        self._code_versions = {
            step: hash_json(
                [
                    [own_versions[each] for each in (*step.ancestors, step)],
                    [dep.asset_key.to_user_string() for dep in self._deps[step]],
                ]
            )[:16]
            for step in self.steps
        }

    @property
    def is_spread(self) -> bool:
        """Whether runs get machines of their own."""
        return self.policy.max_partitions_per_run is not None

    def scheme(self, step: Step) -> Scheme:
        return self._schemes[step]

    def code_version(self, step: Step) -> str:
        """It covers the settings of the steps above, so that a new one makes all that follows it unsynced."""
        return self._code_versions[step]

    def source_key(self, name: str) -> dg.AssetKey:
        """Of the observable asset that a dataset or a blend starts with."""
        dataset, key = self.file.recipe.datasets.get(name), self.names.key(name, "source")
        is_taken = any(dep.asset_key == key for deps in self.upstream.values() for dep in deps)
        return key if dataset and dataset.source and not is_taken else self.names.key(name, "inputs")

    def follows_own_partition(self, step: Step) -> bool:
        """Whether each partition of a step depends on the same partition of the source.

        A merge and the steps below it go stale all at once, and depend on the source's last partition alone. Dagster
        would not check a dependency on 100 or more.
        """
        has_source_partitions = self.scheme(step) == self.scheme(self.pipelines[step.name].publish)
        return has_source_partitions and not any(isinstance(each, DatasetStep) for each in (*step.ancestors, step))

    def deps(self, step: Step) -> list[dg.AssetDep]:
        return self._deps[step]

    def outside_keys(self, step: Step) -> list[dg.AssetKey]:
        """The assets that a step depends on and that no step of the recipe makes."""
        theirs = self.upstream.get(step.name, ()) if step.reads_files else ()
        return [*(dep.asset_key for dep in theirs), *external_keys(step, self.names)]

    def _find_deps(self, step: Step) -> list[dg.AssetDep]:
        deps = []
        for dep in step.deps:
            both_partitioned = isinstance(step, PieceStep) and isinstance(dep, PieceStep)
            mapping = dg.AllPartitionMapping() if both_partitioned and self.scheme(dep) != self.scheme(step) else None
            deps.append(dg.AssetDep(self.names.step_key(dep), partition_mapping=mapping))
        source_mapping = None if self.follows_own_partition(step) else dg.LastPartitionMapping()
        deps.append(dg.AssetDep(self.source_key(step.name), partition_mapping=source_mapping))
        if step.reads_files:  # Directly, or a run that has both would not wait for theirs.
            deps += self.upstream.get(step.name, ())
        return deps + list(map(dg.AssetDep, external_keys(step, self.names)))

    def names_below(self, name: str) -> set[str]:
        """A dataset or a blend, and all that are made from it."""
        found = {name}
        for other in self.pipelines:
            if not found.isdisjoint(self.file.recipe.needs(other)):
                found.add(other)
        return found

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
    def catch_up_job(self) -> str:
        return self.names.display_name(CATCH_UP)

    @property
    def job_names(self) -> set[str]:
        """The jobs whose runs the sensors wait for."""
        return {*map(self.job_name, self.definitions), *map(self.names.scoped, (SURVEY, CATCH_UP)), self.catch_up_job}

    def pool(self, step: Step) -> str | None:
        return GPU_POOL if step.runs_torch and self.file.recipe.compute.device != "cpu" else None

    def key_of(self, step: Step, piece: Piece) -> str:
        return str(piece.group if self.scheme(step) else piece.partition)

    def partitions(self, step: Step, keys: Collection[str] | None) -> Partitions | None:
        """Turns Dagster's keys into the plan's partitions. None stands for all of them in both."""
        return keys if keys is None or self.scheme(step) else list(map(int, keys))

    def keys(self, instance: dg.DagsterInstance, scheme: Scheme) -> Sequence[str]:
        """In the order that ranges go by, which for named ones is the order in which they came."""
        return self.definitions[scheme].get_partition_keys(dynamic_partitions_store=instance)

    def any_key(self, instance: dg.DagsterInstance, scheme: Scheme) -> str:
        """Where no names are known yet, it adds one that the first listing takes away again."""
        if scheme and not self.keys(instance, scheme):
            instance.add_dynamic_partitions(self._store_name(scheme), [NOT_LISTED])
        return self.keys(instance, scheme)[-1]

    def register(self, instance: dg.DagsterInstance, plan: Plan, name: str, remove: bool = True) -> set[str]:
        """Makes a dataset's named partitions those of its files. Gives those that it has removed."""
        store, wanted = self._store_name(name), dict.fromkeys(partition_names(plan, name))
        known = set(instance.get_dynamic_partitions(store))
        added = [key for key in wanted if key not in known]
        for start in range(0, len(added), KEYS_AT_ONCE):
            instance.add_dynamic_partitions(store, added[start : start + KEYS_AT_ONCE])
        # A snapshot leaves out the latest files, whose partitions may be there already.
        gone = known & {NOT_LISTED} if name in plan.sources.snapshots else known - wanted.keys()
        removed = gone if remove else set()
        for key in removed:
            instance.delete_dynamic_partition(store, key)
        return removed

    def _store_name(self, name: str) -> str:
        return f"dj_{self.names.group(name)}"


def partition_names(plan: Plan, dataset: str) -> list[str]:
    for name in (names := plan.sources.groups(dataset)):
        if re.search("[\\x00-\\x1f\\ud800-\\udfff]", name):
            message = f"Dagster cannot name a partition {name!a}. Rename the file, or match less of its path."
            raise plan.recipe_file.error(message, "datasets", dataset, "partition_by")
    return names


def range_tags(keys: Sequence[str]) -> dict[str, str]:
    """For a run over these partitions, which follow one another."""
    if len(keys) <= 1:
        return {PARTITION_TAG: keys[0]} if keys else {}
    return {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]}
