"""Recipe → Definitions."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from dj_assets.graph.assets import source_asset, step_asset
from dj_assets.graph.blends import external_assets, verify_checks
from dj_assets.graph.names import Names
from dj_assets.graph.resources import build_resources
from dj_assets.graph.sensor import source_sensor
from dj_assets.recipe import RecipeFile, load_recipe
from dj_assets.stages.pipeline import build_pipelines

JOB = "materialize"


def build_definitions(
    recipe: str | os.PathLike[str] | RecipeFile,
    *,
    key_prefix: str | Sequence[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    watch: bool = False,
) -> dg.Definitions:
    """A recipe's assets, resources, job and sensor, ready to merge with other definitions. It touches no data.

    Args:
        recipe: The path of a recipe file.
        key_prefix: Goes in front of every asset key.
        resources: Replacements for `storage`, `compute` or `model_<name>`, as the plain classes of `dj_resources`
            or as Dagster resources that create them.
        backfill_policy: One run for all partitions by default, which suits one machine.
        watch: Whether the sensor starts switched on.
    """
    file = recipe if isinstance(recipe, RecipeFile) else load_recipe(recipe)
    names = Names.of(file.recipe, key_prefix)
    partitions = dg.StaticPartitionsDefinition([str(key) for key in range(file.recipe.partitions)])
    policy = backfill_policy or dg.BackfillPolicy.single_run()
    pipelines = build_pipelines(file)
    steps = [step for pipeline in pipelines.values() for step in pipeline.steps]
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # Backfill policies are in beta.
        assets = [step_asset(step, names, partitions, policy) for step in steps]
    sources = [source_asset(file, name, names) for name, dataset in file.recipe.datasets.items() if dataset.source]
    job = dg.define_asset_job(names.scoped(JOB), assets, description="Computes what is stale, and publishes it.")
    return dg.Definitions(
        assets=[*sources, *external_assets(file, names), *assets],
        asset_checks=verify_checks(file, names, pipelines),
        resources=build_resources(file, names, resources or {}),
        jobs=[job],
        sensors=[source_sensor(file, names, job.name, watch)],
    )
