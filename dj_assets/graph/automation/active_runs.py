"""Finds a recipe's runs and backfills in Dagster's database, so that automation does not start work beside them."""

from collections.abc import Collection

import dagster as dg

from dj_assets.graph.abandoned_runs import fail_abandoned_runs
from dj_assets.graph.compat.backfills import unfinished_backfills
from dj_assets.graph.compat.definitions import IMPLICIT_ASSET_JOB
from dj_assets.graph.run_tags import OBSERVING_TAG, RECIPE_TAG
from dj_assets.graph.structure.recipe_graph import RecipeGraph

FINISHED_STATUSES = (dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED)
UNFINISHED_STATUSES = [status for status in dg.DagsterRunStatus if status not in FINISHED_STATUSES]
SHORT_RUN_ID_CHARS = 8


def short_run_id(run: dg.DagsterRun) -> str:
    """Return the start of a run's id, which is what the UI shows."""
    return run.run_id[:SHORT_RUN_ID_CHARS]


def find_runs(instance: dg.DagsterInstance, filters: dg.RunsFilter, limit: int | None = None) -> list[dg.DagsterRun]:
    """Return the runs that match, newest first."""
    return [record.dagster_run for record in instance.get_run_records(filters, limit)]


def latest_run_id(instance: dg.DagsterInstance, graph: RecipeGraph) -> str | None:
    """Return the id of the latest run that may have changed the recipe's output, or None if there is none."""
    runs = find_runs(instance, dg.RunsFilter(tags={RECIPE_TAG: graph.names.namespace}), limit=1)
    return runs[0].run_id if runs else None


def find_work_in_progress(instance: dg.DagsterInstance, graph: RecipeGraph) -> str | None:
    """Return words such as "run 1a2b3c4d" for an unfinished run or backfill of the recipe, or None if there is none.

    It first marks as failed the runs whose process is gone, which would never finish.
    """
    fail_abandoned_runs(instance)
    for run in find_runs(instance, dg.RunsFilter(statuses=UNFINISHED_STATUSES)):
        if OBSERVING_TAG in run.tags:  # Such a run only shows what is stale.
            continue
        has_recipe_tag = run.tags.get(RECIPE_TAG) == graph.names.namespace
        if has_recipe_tag or _targets_recipe(graph, run.job_name, run.asset_selection):
            return f"run {short_run_id(run)}"
    for backfill in unfinished_backfills(instance):
        if _targets_recipe(graph, backfill.job_name, backfill.asset_selection):
            return f"backfill {backfill.backfill_id}"
    return None


def _targets_recipe(graph: RecipeGraph, job_name: str | None, selection: Collection[dg.AssetKey] | None) -> bool:
    """Return whether a run or a backfill with this job and these assets works on the recipe."""
    if job_name in _job_names_to_wait_for(graph):
        return True
    if selection is None:
        return job_name == IMPLICIT_ASSET_JOB  # That job has every asset of the code location.
    step_keys = {graph.names.step_key(step) for step in graph.steps}
    return not step_keys.isdisjoint(selection)


def _job_names_to_wait_for(graph: RecipeGraph) -> set[str]:
    names = graph.names
    materialize_jobs = {names.materialize_job(scheme) for scheme in graph.partitions.definitions}
    return materialize_jobs | {names.survey_job, names.catch_up_job, names.scheduled_catch_up_job}
