"""Turns a recipe into Dagster's `Definitions`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import dagster as dg

from dj_assets.engine.head_start import HeadStart
from dj_assets.engine.step import Step
from dj_assets.graph.assets.sources import source_asset
from dj_assets.graph.assets.steps import step_asset
from dj_assets.graph.assets.verify import verify_checks
from dj_assets.graph.automation.observer_sensor import observer_sensor
from dj_assets.graph.automation.schedule import recipe_schedules
from dj_assets.graph.automation.source_sensor import source_sensor
from dj_assets.graph.automation.survey_job import survey_job
from dj_assets.graph.jobs.catch_up import catch_up_job
from dj_assets.graph.jobs.find_file import find_file_job
from dj_assets.graph.metadata.descriptions import describe_materialize_job
from dj_assets.graph.resources import build_resources
from dj_assets.graph.structure.external_assets import parse_upstream_deps
from dj_assets.graph.structure.names import DagsterNames
from dj_assets.graph.structure.partitions import PartitionScheme
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.pipeline import load_recipe
from dj_assets.recipe import RecipeFile
from dj_assets.recipe.loading import RecipeSource


def build_definitions(
    recipe: RecipeSource | RecipeFile,
    *,
    key_prefix: str | Sequence[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    deps: Mapping[str, Iterable[Any]] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    watch: bool = False,
) -> dg.Definitions:
    """Return a recipe's assets, checks, resources, jobs, sensors and schedule, ready to merge with other definitions.

    It reads the recipe, and no data.

    Args:
        recipe: The path of a recipe file, or the recipe as a dictionary.
        key_prefix: Goes in front of every asset key.
        resources: Replacements for `storage`, `compute` or `model_<name>`, as the plain classes of `dj_resources`
            or as Dagster resources that create them. `storage` may also be dagster-gcp's `GCSResource`.
        deps: Maps a dataset's name to your assets that write its source files, in any form that `dg.asset` takes.
        backfill_policy: One run for all partitions by default, which suits one machine. With `multi_run`, the sensor
            and backfills spread partitions over runs, and keep work for a GPU in runs of its own.
        watch: Whether the sensor that runs stale work, and the schedule, start switched on.
    """
    file = recipe if isinstance(recipe, RecipeFile) else load_recipe(recipe)
    graph = build_graph(file, key_prefix, backfill_policy, deps)
    return definitions_of(graph, resources or {}, watch)


def build_graph(
    file: RecipeFile,
    key_prefix: str | Sequence[str] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    deps: Mapping[str, Iterable[Any]] | None = None,
    owns_location: bool = False,
) -> RecipeGraph:
    """Return a recipe's graph. `owns_location` says that no other recipe is in the code location.

    The other arguments are those of `build_definitions`.
    """
    names = DagsterNames.for_recipe(file.recipe, key_prefix, owns_location)
    with ignoring_beta_warnings():
        backfill_policy = backfill_policy or dg.BackfillPolicy.single_run()
        return RecipeGraph(file, names, backfill_policy, parse_upstream_deps(file.recipe, deps or {}))


def definitions_of(
    graph: RecipeGraph, resources: Mapping[str, Any], watch: bool = False, head_start: HeadStart | None = None
) -> dg.Definitions:
    """Return the definitions of a graph. Their runs continue from `head_start`, if there is one."""

    def rebuild(changed_file: RecipeFile) -> dg.Definitions:
        changed_graph = build_graph(
            changed_file, graph.names.prefix, graph.backfill_policy, graph.upstream_deps, graph.names.owns_location
        )
        return definitions_of(changed_graph, resources)

    with ignoring_beta_warnings():
        step_assets = {step: step_asset(graph, step) for step in graph.steps}
        source_assets = [source_asset(graph, name) for name in graph.pipelines]
    materialize_jobs = _materialize_jobs(graph, step_assets)
    survey = survey_job(graph)
    schedules = recipe_schedules(graph, watch)
    return dg.Definitions(
        assets=[*source_assets, *graph.external_members.specs, *step_assets.values()],
        asset_checks=verify_checks(graph),
        resources=build_resources(graph, resources, head_start),
        jobs=[*materialize_jobs, survey, *_catch_up_jobs(graph, schedules), find_file_job(graph)],
        sensors=[
            source_sensor(graph, [*materialize_jobs, survey], watch, rebuild),
            observer_sensor(graph, survey, rebuild),
        ],
        schedules=schedules,
    )


def ignoring_beta_warnings() -> AbstractContextManager[object]:
    """Silence Dagster's warning that backfill policies are in beta, which a user can do nothing about."""
    return warnings.catch_warnings(action="ignore", category=dg.BetaWarning)


def _materialize_jobs(graph: RecipeGraph, step_assets: Mapping[Step, dg.AssetsDefinition]) -> list[Any]:
    """Return one asset job for each partition scheme, which is a set of partitions that assets have in common.

    They are typed `Any` because Dagster does not export the type of an unresolved asset job.
    """
    assets_by_scheme: dict[PartitionScheme, list[dg.AssetsDefinition]] = {}
    for step, asset in step_assets.items():
        assets_by_scheme.setdefault(graph.partitions.scheme(step), []).append(asset)
    jobs = []
    for scheme, assets in assets_by_scheme.items():
        description = describe_materialize_job(graph, scheme)
        jobs.append(dg.define_asset_job(graph.names.materialize_job(scheme), assets, description=description))
    return jobs


def _catch_up_jobs(graph: RecipeGraph, schedules: Sequence[dg.ScheduleDefinition]) -> list[dg.JobDefinition]:
    """Return the catch-up job, which runs all that is stale, and a copy if the schedule uses another name for it."""
    job_names = {graph.names.catch_up_job}
    if any(schedule.job_name == graph.names.scheduled_catch_up_job for schedule in schedules):
        job_names.add(graph.names.scheduled_catch_up_job)
    return [catch_up_job(graph, name) for name in sorted(job_names)]
