"""The Dagster schedule for a recipe's `schedule` setting. It works without the sensors."""

import dagster as dg

from dj_assets.graph.automation.active_runs import find_work_in_progress
from dj_assets.graph.metadata.descriptions import describe_recipe
from dj_assets.graph.run_tags import RECIPE_TAG
from dj_assets.graph.structure.recipe_graph import RecipeGraph


def recipe_schedules(graph: RecipeGraph, starts_running: bool) -> list[dg.ScheduleDefinition]:
    """Return the recipe's one schedule, or none if it does not ask for one."""
    settings = graph.file.recipe.schedule
    if settings is None:
        return []
    # One run cannot mix numbered partitions with those that `partition_by` names, and a cluster needs many runs.
    fits_in_one_asset_run = not graph.partitions.named_schemes and not graph.is_distributed

    @dg.schedule(
        name=graph.names.scoped("schedule"),
        cron_schedule=settings.cron,
        execution_timezone=settings.timezone,
        job_name=graph.names.materialize_job(None) if fits_in_one_asset_run else graph.names.scheduled_catch_up_job,
        description=f"Brings {describe_recipe(graph)} up to date.",
        default_status=dg.DefaultScheduleStatus.RUNNING if starts_running else dg.DefaultScheduleStatus.STOPPED,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if work_in_progress := find_work_in_progress(context.instance, graph):
            return dg.SkipReason(f"Left out, because {work_in_progress} has not ended.")
        return dg.RunRequest(tags={RECIPE_TAG: graph.names.namespace})

    return [schedule]
