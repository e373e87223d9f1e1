"""Recipe → Definitions."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from dj_assets.graph.assets import source_asset, step_asset
from dj_assets.graph.blends import external_assets, verify_checks
from dj_assets.graph.layout import Layout
from dj_assets.graph.names import Names
from dj_assets.graph.resources import build_resources
from dj_assets.graph.schedule import schedule_definitions
from dj_assets.graph.sensor import source_sensor
from dj_assets.graph.survey import survey_job
from dj_assets.plan.plan import Plan
from dj_assets.recipe import RecipeFile, load_recipe

# A backfill of a job gives each run all of its assets, merges included.
FOR_THE_SENSOR = (
    "For the sensor's runs. To start work by hand, materialize from the lineage, which waits at each merge."
)


def build_definitions(
    recipe: str | os.PathLike[str] | RecipeFile,
    *,
    key_prefix: str | Sequence[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    watch: bool = False,
) -> dg.Definitions:
    """A recipe's assets, checks, resources, jobs, sensor and schedule, ready to merge with others. It touches no data.

    Args:
        recipe: The path of a recipe file.
        key_prefix: Goes in front of every asset key.
        resources: Replacements for `storage`, `compute` or `model_<name>`, as the plain classes of `dj_resources`
            or as Dagster resources that create them.
        backfill_policy: One run for all partitions by default, which suits one machine. With `multi_run`, the sensor
            and backfills spread partitions over runs, and keep work for a GPU in runs of its own.
        watch: Whether the sensor and the schedule start switched on.
    """
    file = recipe if isinstance(recipe, RecipeFile) else load_recipe(recipe)
    return definitions_of(layout_of(file, key_prefix, backfill_policy), resources or {}, watch)


def layout_of(
    file: RecipeFile, key_prefix: str | Sequence[str] | None = None, policy: dg.BackfillPolicy | None = None
) -> Layout:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # Backfill policies are in beta.
        return Layout(file, Names.of(file.recipe, key_prefix), policy or dg.BackfillPolicy.single_run())


def definitions_of(
    layout: Layout, resources: Mapping[str, Any], watch: bool = False, earlier: Plan | None = None
) -> dg.Definitions:
    file, names = layout.file, layout.names

    def rebuild(changed: RecipeFile) -> dg.Definitions:
        return definitions_of(layout_of(changed, names.prefix, layout.policy), resources)

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        assets = {step: step_asset(layout, step) for step in layout.steps}
    sources = [source_asset(layout, name) for name, dataset in file.recipe.datasets.items() if dataset.source]
    jobs: list[Any] = [
        dg.define_asset_job(
            layout.job_name(scheme),
            [asset for step, asset in assets.items() if layout.scheme(step) == scheme],
            description=FOR_THE_SENSOR if layout.is_spread else "Computes what is stale, and publishes it.",
        )
        for scheme in dict.fromkeys(map(layout.scheme, layout.steps))
    ]
    jobs.append(survey_job(layout))
    own = dg.Definitions(
        assets=[*sources, *external_assets(file, names), *assets.values()],
        asset_checks=verify_checks(file, names, layout.pipelines),
        resources=build_resources(file, names, resources, earlier),
        jobs=jobs,
        sensors=[source_sensor(layout, jobs, watch, rebuild)],
    )
    return dg.Definitions.merge(own, schedule_definitions(layout, watch))
