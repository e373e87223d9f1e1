"""Recipe → Definitions."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.graph.assets import step_asset
from dj_assets.graph.blends import external_assets, verify_checks
from dj_assets.graph.catch_up import catch_up_job
from dj_assets.graph.descriptions import describe_job
from dj_assets.graph.find_file import find_file_job
from dj_assets.graph.layout import CATCH_UP, Layout
from dj_assets.graph.names import Names
from dj_assets.graph.observer import observer_sensor
from dj_assets.graph.resources import build_resources
from dj_assets.graph.schedule import recipe_schedules
from dj_assets.graph.sensor import source_sensor
from dj_assets.graph.sources import source_asset
from dj_assets.graph.survey import survey_job
from dj_assets.graph.upstream import upstream_deps
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile


def build_definitions(
    recipe: str | os.PathLike[str] | RecipeFile,
    *,
    key_prefix: str | Sequence[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    deps: Mapping[str, Iterable[Any]] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    watch: bool = False,
) -> dg.Definitions:
    """A recipe's assets, checks, resources, jobs, sensors and schedule, ready to merge with others. It touches no data.

    Args:
        recipe: The path of a recipe file.
        key_prefix: Goes in front of every asset key.
        resources: Replacements for `storage`, `compute` or `model_<name>`, as the plain classes of `dj_resources`
            or as Dagster resources that create them. `storage` may also be dagster-gcp's `GCSResource`.
        deps: By the name of a dataset, your assets that write its source files, in any form that `dg.asset` takes.
        backfill_policy: One run for all partitions by default, which suits one machine. With `multi_run`, the sensor
            and backfills spread partitions over runs, and keep work for a GPU in runs of its own.
        watch: Whether the sensor that runs stale work, and the schedule, start switched on.
    """
    file = recipe if isinstance(recipe, RecipeFile) else load_recipe(recipe)
    return definitions_of(layout_of(file, key_prefix, backfill_policy, deps), resources or {}, watch)


def layout_of(
    file: RecipeFile,
    key_prefix: str | Sequence[str] | None = None,
    policy: dg.BackfillPolicy | None = None,
    deps: Mapping[str, Iterable[Any]] | None = None,
    owns_location: bool = False,
) -> Layout:
    """`owns_location` says that the recipe has the code location to itself."""
    names = Names.of(file.recipe, key_prefix, owns_location)
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # Backfill policies are in beta.
        return Layout(file, names, policy or dg.BackfillPolicy.single_run(), upstream_deps(file.recipe, deps or {}))


def definitions_of(
    layout: Layout, resources: Mapping[str, Any], watch: bool = False, earlier: Plan | None = None
) -> dg.Definitions:
    file, names = layout.file, layout.names

    def rebuild(changed: RecipeFile) -> dg.Definitions:
        changed_layout = layout_of(changed, names.prefix, layout.policy, layout.upstream, names.owns_location)
        return definitions_of(changed_layout, resources)

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        assets = {step: step_asset(layout, step) for step in layout.steps}
        sources = [source_asset(layout, name) for name in layout.pipelines]
    asset_jobs: list[Any] = [
        dg.define_asset_job(
            layout.job_name(scheme),
            [asset for step, asset in assets.items() if layout.scheme(step) == scheme],
            description=describe_job(layout, scheme),
        )
        for scheme in dict.fromkeys(map(layout.scheme, layout.steps))
    ]
    survey = survey_job(layout)
    schedules = recipe_schedules(layout, watch)
    catch_up_names = {layout.catch_up_job} | ({names.scoped(CATCH_UP)} & {each.job_name for each in schedules})
    catch_up_jobs = [catch_up_job(layout, name) for name in sorted(catch_up_names)]
    sensors = [source_sensor(layout, [*asset_jobs, survey], watch, rebuild), observer_sensor(layout, survey, rebuild)]
    return dg.Definitions(
        assets=[*sources, *external_assets(file, names), *assets.values()],
        asset_checks=verify_checks(file, names, layout.pipelines),
        resources=build_resources(layout, resources, earlier),
        jobs=[*asset_jobs, survey, *catch_up_jobs, find_file_job(layout)],
        sensors=sensors,
        schedules=schedules,
    )
