"""A recipe's `schedule`. It needs no sensor: it starts one run if one can do all, and otherwise a backfill."""

import time

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import PartitionBackfill
from dagster._core.utils import make_new_backfill_id

from dj_assets.graph.activity import RECIPE, UNATTENDED, in_progress, is_unattended
from dj_assets.graph.layout import CATCH_UP, Layout, range_tags
from dj_assets.graph.survey import survey
from dj_assets.graph.watching import look
from dj_assets.graph.waves import StaleWork


def schedule_definitions(layout: Layout, watch: bool) -> dg.Definitions:
    if (settings := layout.file.recipe.schedule) is None:
        return dg.Definitions()
    jobs = [_catch_up_job(layout)] if layout.named or layout.is_spread else []

    @dg.schedule(
        name=layout.names.scoped("schedule"),
        cron_schedule=settings.cron,
        execution_timezone=settings.timezone,
        job_name=jobs[0].name if jobs else layout.job_name(None),
        description="Computes what is stale, and publishes it.",
        default_status=dg.DefaultScheduleStatus.RUNNING if watch else dg.DefaultScheduleStatus.STOPPED,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if busy := in_progress(context.instance, layout):
            return dg.SkipReason(f"Left out, because {busy} has not ended.")
        partitions = {} if jobs else range_tags(layout.keys(context.instance, None))
        return dg.RunRequest(tags=partitions | {RECIPE: layout.names.namespace})

    return dg.Definitions(jobs=jobs, schedules=[schedule])


def _catch_up_job(layout: Layout) -> dg.JobDefinition:
    name, glance = layout.names.scoped(CATCH_UP), layout.names.scoped("glance")

    @dg.op(name=f"{name}_backfill", required_resource_keys={glance})
    def backfill(context: dg.OpExecutionContext) -> None:
        plan = getattr(context.resources, glance)()
        sight = look(layout, plan)
        for dataset in (dataset for dataset in layout.named if dataset in sight.inputs):
            layout.register(context.instance, plan, dataset)
        if stale := survey(layout, plan, sight.inputs):
            context.log.info(f"Started backfill {_start_backfill(context, layout, stale)}.")
        else:
            context.log.info("Nothing is stale.")
        if sight.problems:
            raise dg.Failure("\n".join(sight.problems), allow_retries=False)

    @dg.job(name=name, description="Starts a backfill of what is stale.", executor_def=dg.in_process_executor)
    def job() -> None:
        backfill()

    return job


def _start_backfill(context: dg.OpExecutionContext, layout: Layout, stale: StaleWork) -> str:
    """Dagster has no public call for this but the webserver's, which a run may not be able to reach."""
    backfill_id, key = make_new_backfill_id(), layout.names.step_key
    partitions = {
        key(step): layout.definitions[layout.scheme(step)].subset_with_partition_keys(keys)
        for step, keys in stale.items()
        if keys
    }
    merges = {key(step) for step, keys in stale.items() if not keys}
    backfill = PartitionBackfill.from_asset_graph_subset(
        backfill_id=backfill_id,
        backfill_timestamp=time.time(),
        tags={UNATTENDED: "true"} if is_unattended(context.run) else {},
        dynamic_partitions_store=context.instance,
        asset_graph_subset=AssetGraphSubset(partitions, merges),  # type: ignore[call-arg]
        title="What is stale",
        description=None,
        run_config=None,
    )
    context.instance.add_backfill(backfill)
    return backfill_id
