"""A recipe's `schedule`. It needs no sensor."""

import dagster as dg

from dj_assets.graph.activity import RECIPE, in_progress
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.layout import CATCH_UP, Layout


def recipe_schedules(layout: Layout, watch: bool) -> list[dg.ScheduleDefinition]:
    """One or none. It starts the main job if one run of that can do everything, and otherwise the catch-up job."""
    settings = layout.file.recipe.schedule
    if settings is None:
        return []

    @dg.schedule(
        name=layout.names.scoped("schedule"),
        cron_schedule=settings.cron,
        execution_timezone=settings.timezone,
        job_name=layout.names.scoped(CATCH_UP) if layout.named or layout.is_spread else layout.job_name(None),
        description=f"Brings {describe_recipe(layout)} up to date.",
        default_status=dg.DefaultScheduleStatus.RUNNING if watch else dg.DefaultScheduleStatus.STOPPED,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if busy := in_progress(context.instance, layout):
            return dg.SkipReason(f"Left out, because {busy} has not ended.")
        return dg.RunRequest(tags={RECIPE: layout.names.namespace})

    return [schedule]
