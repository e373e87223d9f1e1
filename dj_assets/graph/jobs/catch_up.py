"""The job that brings all that is stale up to date, even in assets whose partitions differ.

On one machine its only op does the work itself. On a cluster that op starts a backfill of the stale partitions.
"""

from collections.abc import Mapping

import dagster as dg

from dj_assets.graph.assets.step_runner import StepRunner, as_failure
from dj_assets.graph.assets.verify import verify_if_requested
from dj_assets.graph.compat.backfills import AssetPartitions, start_backfill
from dj_assets.graph.compat.sqlite import fast_event_log
from dj_assets.graph.metadata.descriptions import describe_recipe
from dj_assets.graph.resources import computing_resource_keys, new_read_only_plan, read_only_resource_keys
from dj_assets.graph.run_tags import UNATTENDED_TAG, is_unattended, listing_tags
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.staleness.input_snapshot import snapshot_inputs
from dj_assets.graph.staleness.stale_partitions import StaleWork, find_stale_partitions
from dj_assets.graph.structure.recipe_graph import GPU_POOL, RecipeGraph
from dj_resources.errors import UserError


def catch_up_job(graph: RecipeGraph, job_name: str) -> dg.JobDefinition:
    if graph.is_distributed:
        op = _backfill_op(graph, job_name)
        method = "It starts a backfill of the stale partitions."
    else:
        op = _compute_op(graph, job_name)
        method = "It runs only the stale partitions."

    @dg.job(
        name=job_name,
        description=f"Brings {describe_recipe(graph)} up to date. {method}",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        op()

    return job


def _compute_op(graph: RecipeGraph, job_name: str) -> dg.OpDefinition:
    @dg.op(
        name=f"{job_name}_compute",
        required_resource_keys=computing_resource_keys(graph),
        pool=GPU_POOL if graph.uses_gpu_pool else None,
    )
    def compute(context: dg.OpExecutionContext) -> None:
        runner = StepRunner(context, graph)
        with fast_event_log(context.instance):
            errors = runner.catch_up(graph.steps)
            sync_event_log(runner.reporter, graph.pipelines)
        try:
            verify_if_requested(context.instance, graph, runner.plan, _newly_published(runner))
        except UserError as error:
            errors.append(error)
        if errors:
            raise as_failure(errors)
        if not any(runner.has_started(step) for step in graph.steps):
            context.log.info("Nothing was stale.")

    return compute


def _newly_published(runner: StepRunner) -> list[str]:
    """Return the names of the datasets and blends that this run has published."""
    publish_steps = [pipeline.publish for pipeline in runner.graph.pipelines.values() if pipeline.publish]
    return [step.name for step in publish_steps if runner.has_started(step) and runner.plan.result(step)]


def _backfill_op(graph: RecipeGraph, job_name: str) -> dg.OpDefinition:
    @dg.op(name=f"{job_name}_backfill", required_resource_keys=read_only_resource_keys(graph))
    def backfill(context: dg.OpExecutionContext) -> None:
        plan = new_read_only_plan(context, graph)
        inputs = snapshot_inputs(graph, plan)
        readable_names = inputs.hashes.keys()
        for dataset in graph.partitions.named_schemes:
            if dataset in readable_names:
                graph.partitions.register(context.instance, plan, dataset)
        if stale_work := find_stale_partitions(graph, plan, readable_names):
            tags = listing_tags(graph, plan, readable_names)
            if is_unattended(context.run):
                tags[UNATTENDED_TAG] = "true"
            backfill_id = _backfill_stale_work(context.instance, graph, stale_work, tags)
            context.log.info(f"Started backfill {backfill_id}.")
        else:
            context.log.info("Nothing is stale.")
        if inputs.problems:
            raise as_failure(inputs.problems)

    return backfill


def _backfill_stale_work(
    instance: dg.DagsterInstance, graph: RecipeGraph, stale_work: StaleWork, tags: Mapping[str, str]
) -> str:
    partitioned = {}
    unpartitioned = set()
    for step, keys in stale_work.items():
        asset = graph.names.step_key(step)
        if keys:  # These are partition keys, of which an unpartitioned step has none.
            partitioned[asset] = AssetPartitions(graph.partitions.definition(step), keys)
        else:
            unpartitioned.add(asset)
    return start_backfill(instance, "What is stale", partitioned, unpartitioned, tags)
