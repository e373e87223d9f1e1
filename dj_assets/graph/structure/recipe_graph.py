"""A recipe's steps as an asset graph: each asset's dependencies, code version and concurrency pool.

Every step is one asset. Every dataset and blend also has a *source asset*, which is observed and never materialized.
All its steps depend directly on that asset, for reasons that `staleness/data_versions.py` gives. A `PieceStep` has
partitions, and a `DatasetStep` works on the whole dataset. A *scheme* is a set of partitions that assets share.
"""

from collections.abc import Mapping, Sequence

import dagster as dg

from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.compat.definitions import max_partitions_per_run
from dj_assets.graph.structure.external_assets import ExternalMembers
from dj_assets.graph.structure.names import DagsterNames, key_as_text
from dj_assets.graph.structure.partitions import PartitionScheme, RecipePartitions
from dj_assets.pipeline import build_pipelines
from dj_assets.recipe import RecipeFile
from dj_assets.store.hashing import hash_json

GPU_POOL = "gpu"


def short_hash(value: object) -> str:
    """Return a hash of any JSON value that is short enough for a tag or a cursor."""
    return hash_json(value)[:16]


class RecipeGraph:
    """All that Dagster's definitions are built from. An argument called `name` is that of a dataset or a blend."""

    def __init__(
        self,
        file: RecipeFile,
        names: DagsterNames,
        backfill_policy: dg.BackfillPolicy,
        upstream_deps: Mapping[str, Sequence[dg.AssetDep]],
    ) -> None:
        self.file = file
        self.names = names
        self.backfill_policy = backfill_policy
        self.upstream_deps = upstream_deps
        """By dataset, the team's own assets that write its source files."""
        self.pipelines = build_pipelines(file)
        self.steps = [step for pipeline in self.pipelines.values() for step in pipeline.steps]
        """Every step, after those that it depends on."""
        self.partitions = RecipePartitions(file, names, self.steps)
        self.external_members = ExternalMembers(file, names)
        self._deps = {step: self._find_deps(step) for step in self.steps}
        self._code_versions = self._hash_code_versions()

    @property
    def is_distributed(self) -> bool:
        """Whether the partitions are spread over many runs, as on a cluster, and not all computed by one."""
        return max_partitions_per_run(self.backfill_policy) is not None

    def deps(self, step: Step) -> list[dg.AssetDep]:
        return self._deps[step]

    def code_version(self, step: Step) -> str:
        """Return the asset's code version. It covers all upstream steps, so a new setting unsyncs all later assets."""
        return self._code_versions[step]

    def concurrency_pool(self, step: Step) -> str | None:
        may_use_gpu = step.runs_torch and self.file.recipe.compute.device != "cpu"
        return GPU_POOL if may_use_gpu else None

    @property
    def uses_gpu_pool(self) -> bool:
        return any(self.concurrency_pool(step) for step in self.steps)

    def source_key(self, name: str) -> dg.AssetKey:
        """Return the key of the source asset: `<name>/source` if it stands for files, and else `<name>/inputs`."""
        key = self.names.asset_key(name, "source")
        if self.has_source_files(name) and not self._is_upstream_asset(key):
            return key
        return self.names.asset_key(name, "inputs")

    def source_scheme(self, name: str) -> PartitionScheme:
        """Return the partition scheme of the source asset."""
        return self.partitions.scheme(self.pipelines[name].final)

    def has_source_files(self, name: str) -> bool:
        """Return whether this is a dataset that is read from files, and not made from other datasets."""
        dataset = self.file.recipe.datasets.get(name)
        return dataset is not None and dataset.source is not None

    def follows_source_partitions(self, step: Step) -> bool:
        """Return whether each partition of a step depends on the same partition of its source asset.

        A step for the whole dataset, and every step after one, goes stale all at once. Those depend on the source's
        last partition alone, because Dagster does not check a dependency on 100 or more partitions.
        """
        if self.partitions.scheme(step) != self.source_scheme(step.name):
            return False
        return not step.depends_on_all_partitions

    def external_keys(self, step: Step) -> list[dg.AssetKey]:
        """Return the assets that a step depends on and that the recipe does not make."""
        return [dep.asset_key for dep in self._external_deps(step)]

    def with_downstream_names(self, name: str) -> set[str]:
        """Return this name, and those of all datasets and blends that are made from it, directly or not."""
        names = {name}
        for other in self.pipelines:  # Each comes after those that it needs, so one pass finds them all.
            if not names.isdisjoint(self.file.recipe.needs(other)):
                names.add(other)
        return names

    def _is_upstream_asset(self, key: dg.AssetKey) -> bool:
        return any(dep.asset_key == key for deps in self.upstream_deps.values() for dep in deps)

    def _find_deps(self, step: Step) -> list[dg.AssetDep]:
        step_deps = [self._step_dep(step, upstream) for upstream in step.deps]
        source_mapping = None if self.follows_source_partitions(step) else dg.LastPartitionMapping()
        source_dep = dg.AssetDep(self.source_key(step.name), partition_mapping=source_mapping)
        return [*step_deps, source_dep, *self._external_deps(step)]

    def _step_dep(self, step: Step, upstream: Step) -> dg.AssetDep:
        key = self.names.step_key(upstream)
        are_both_partitioned = isinstance(step, PieceStep) and isinstance(upstream, PieceStep)
        has_other_scheme = self.partitions.scheme(upstream) != self.partitions.scheme(step)
        if are_both_partitioned and (step.gathers_partitions or has_other_scheme):
            return dg.AssetDep(key, partition_mapping=dg.AllPartitionMapping())
        return dg.AssetDep(key)

    def _external_deps(self, step: Step) -> Sequence[dg.AssetDep]:
        if step.reads_files:
            # Without this direct dependency, a run of both the step and the team's assets would not wait for them.
            return self.upstream_deps.get(step.name, ())
        if step is self.pipelines[step.name].final:
            return [dg.AssetDep(key) for key in self.external_members.keys_read_by(step.name)]
        return ()

    def _hash_code_versions(self) -> dict[Step, str]:
        step_versions = {step: step.code_version() for step in self.steps}
        asset_versions = {}
        for step in self.steps:
            versions = [step_versions[earlier] for earlier in (*step.ancestors, step)]
            dep_keys = [key_as_text(dep.asset_key) for dep in self._deps[step]]
            asset_versions[step] = short_hash([versions, dep_keys])
        return asset_versions
