"""The job that brings all that is stale up to date, whatever its kind of partitions."""

import time

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import PartitionBackfill
from dagster._core.utils import make_new_backfill_id

from dj_assets.graph.activity import UNATTENDED, is_unattended
from dj_assets.graph.blends import verify_if_asked
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.execution import RESOURCES, Execution, failure
from dj_assets.graph.layout import Layout
from dj_assets.graph.resources import listing_tags
from dj_assets.graph.sqlite import cheap_sqlite
from dj_assets.graph.survey import survey
from dj_assets.graph.syncing import sync
from dj_assets.graph.watching import look
from dj_assets.graph.waves import StaleWork
from dj_resources.errors import UserError


def catch_up_job(layout: Layout, name: str) -> dg.JobDefinition:
    op = _backfill_op(layout, name) if layout.is_spread else _compute_op(layout, name)
    how = "It starts a backfill of the stale partitions." if layout.is_spread else "It runs only the stale partitions."

    @dg.job(
        name=name,
        description=f"Brings {describe_recipe(layout)} up to date. {how}",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        op()

    return job


def _compute_op(layout: Layout, job_name: str) -> dg.OpDefinition:
    """For one machine."""

    @dg.op(
        name=f"{job_name}_compute",
        required_resource_keys=set(map(layout.names.scoped, RESOURCES)),
        pool=next(filter(None, map(layout.pool, layout.steps)), None),
    )
    def compute(context: dg.OpExecutionContext) -> None:
        execution = Execution(context, layout)
        with cheap_sqlite(context.instance):
            errors = execution.catch_up(layout.steps)
            sync(execution.reporter, layout.pipelines)
        publishes = (pipeline.publish for pipeline in layout.pipelines.values())
        done = [step for step in publishes if execution.has_started(step) and execution.plan.result(step)]
        try:
            verify_if_asked(context.instance, execution.plan, {layout.names.step_key(step): step.name for step in done})
        except UserError as error:
            errors.append(error)
        if errors:
            raise failure(errors)
        if not any(map(execution.has_started, layout.steps)):
            context.log.info("Nothing was stale.")

    return compute


def _backfill_op(layout: Layout, job_name: str) -> dg.OpDefinition:
    """For a cluster, where each partition gets a run of its own."""
    glance = layout.names.scoped("glance")

    @dg.op(name=f"{job_name}_backfill", required_resource_keys={glance})
    def backfill(context: dg.OpExecutionContext) -> None:
        plan = getattr(context.resources, glance)()
        sight = look(layout, plan)
        for dataset in (dataset for dataset in layout.named if dataset in sight.inputs):
            layout.register(context.instance, plan, dataset)
        if stale := survey(layout, plan, sight.inputs):
            tags = listing_tags(layout, plan, sight.inputs)
            if is_unattended(context.run):
                tags[UNATTENDED] = "true"
            context.log.info(f"Started backfill {_start_backfill(context.instance, layout, stale, tags)}.")
        else:
            context.log.info("Nothing is stale.")
        if sight.problems:
            raise dg.Failure("\n".join(sight.problems), allow_retries=False)

    return backfill


def _start_backfill(instance: dg.DagsterInstance, layout: Layout, stale: StaleWork, tags: dict[str, str]) -> str:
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
        tags=tags,
        dynamic_partitions_store=instance,
        asset_graph_subset=AssetGraphSubset(partitions, merges),  # type: ignore[call-arg]
        title="What is stale",
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    return backfill_id
