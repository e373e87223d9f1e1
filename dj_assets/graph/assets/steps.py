"""One asset for each step. Its op runs the step, and then reports to Dagster what the store holds.

The store is the results that are saved in the output folder, and to *sync* is to make Dagster's UI agree with it. A
`PieceStep` has a result for each piece of the source, and only such a step's asset is partitioned.
"""

from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from dj_assets.engine.runner import IncompleteStep
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.assets.checks import asset_check_spec, checks_of_step
from dj_assets.graph.assets.step_runner import StepError, StepRunner, as_failure
from dj_assets.graph.compat.definitions import assets_in_job, runs_in_one_process, unreported_output
from dj_assets.graph.compat.runs import add_run_tags
from dj_assets.graph.compat.sqlite import fast_event_log
from dj_assets.graph.compat.tags import BACKFILL_TAG
from dj_assets.graph.metadata.descriptions import describe_step_asset, step_kinds
from dj_assets.graph.resources import computing_resource_keys
from dj_assets.graph.run_tags import covers_all_partitions, is_unattended, listing_tags
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.publish.step import FinalStep
from dj_assets.store.lease import lease
from dj_resources.errors import UserError

NO_VALUE: Any = dg.Nothing
"""The type of every asset's output. Results are in the store, so no I/O manager is asked to keep one."""
CATCH_UP_LEASE = "catch-up"
"""The name of the lock that an op holds while it runs stale upstream steps.

Other leases are named after datasets, and no dataset has a dash in its name.
"""


def step_asset(graph: RecipeGraph, step: Step) -> dg.AssetsDefinition:
    key = graph.names.step_key(step)
    is_partitioned = isinstance(step, PieceStep)

    @dg.asset(
        key=key,
        deps=graph.deps(step),
        description=describe_step_asset(graph, step),
        kinds=step_kinds(step),
        group_name=graph.names.group_name(step.name),
        code_version=graph.code_version(step),
        partitions_def=graph.partitions.definition(step) if is_partitioned else None,
        backfill_policy=graph.backfill_policy if is_partitioned else dg.BackfillPolicy.single_run(),
        pool=graph.concurrency_pool(step),
        check_specs=[asset_check_spec(check, key) for check in checks_of_step(graph, step)],
        required_resource_keys=computing_resource_keys(graph, step.models),
        dagster_type=NO_VALUE,
    )
    # Dagster would take a return annotation for the type of the asset's output.
    def materialize(context: dg.OpExecutionContext):  # type: ignore[no-untyped-def]
        with fast_event_log(context.instance):
            yield from _materialize(StepRunner(context, graph), step)

    return materialize


def _materialize(runner: StepRunner, step: Step) -> Iterator[dg.Output[None] | dg.AssetCheckResult]:
    selected_assets = assets_in_job(runner.context.job_def)
    selected_steps = [other for other in runner.graph.steps if runner.graph.names.step_key(other) in selected_assets]
    errors = _run_own_step(runner, step, selected_steps)
    names_to_sync = _names_to_sync(runner, step, selected_steps, has_failed=bool(errors))
    # Work that was done ahead of its op is that op's to report, unless this failure has it skipped.
    names_ahead = names_to_sync & runner.names_with_head_start()
    if errors:
        names_ahead -= {other.name for other in runner.graph.steps if other is step or step in other.ancestors}
    if names_to_sync - names_ahead:
        sync_event_log(runner.reporter, names_to_sync - names_ahead)
    if names_ahead:
        sync_event_log(runner.reporter, names_ahead, markers_only=True)
    check_results = runner.check_results.get(step, [])
    if errors:
        yield from check_results
        raise as_failure(errors)
    yield unreported_output()
    yield from check_results


def _run_own_step(runner: StepRunner, step: Step, selected_steps: Collection[Step]) -> list[StepError]:
    """Run the step of the op's asset in the run's partitions, and return the errors."""
    context = runner.context
    partition_keys = None
    if isinstance(step, PieceStep) and not covers_all_partitions(context.run):
        partition_keys = context.partition_keys
    try:
        if _should_catch_up_first(runner) and (errors := _catch_up_on_ancestors(runner, step)):
            return errors
        runner.run(step, partition_keys)
        _share_listing(runner, step)
    except IncompleteStep as error:
        # Dagster skips all that depends on a failed op, so take the partitions that did not fail onward from here.
        downstream = [later for later in selected_steps if isinstance(later, PieceStep) and step in later.ancestors]
        return [error, *runner.catch_up(downstream, partition_keys)]
    except UserError as error:
        return [error]
    return []


def _should_catch_up_first(runner: StepRunner) -> bool:
    """Return whether this is a person's run on one machine that names no partition.

    Such a run first does what is stale upstream of its assets. That makes "Materialize unsynced" work, although that
    button never selects a partitioned asset for being stale.
    """
    run = runner.context.run
    # In a backfill, the runs of unpartitioned assets name no partition either, though the person chose some.
    if is_unattended(run) or BACKFILL_TAG in run.tags:
        return False
    return covers_all_partitions(run) and not runner.graph.is_distributed


def _catch_up_on_ancestors(runner: StepRunner, step: Step) -> list[StepError]:
    plan = runner.plan
    plan.invalidate()
    if all(plan.is_fresh(dep) for dep in step.deps):
        return []
    # Ops in other processes may need the same work, which may cost a language model's tokens.
    with lease(plan.store.output, CATCH_UP_LEASE):
        return runner.catch_up(step.ancestors)


def _share_listing(runner: StepRunner, step: Step) -> None:
    """If each op has a process of its own, make the later ones use the same source files as this step has read."""
    context = runner.context
    if step.reads_files and not runs_in_one_process(context.job_def):
        add_run_tags(context.instance, context.run_id, listing_tags(runner.graph, runner.plan, [step.name]))


def _names_to_sync(runner: StepRunner, step: Step, selected_steps: Collection[Step], has_failed: bool) -> set[str]:
    """Return the datasets and blends whose state in the UI should be put right, now that this step has ended.

    A sync looks at every partition, so it waits until a dataset's part in the run is over.
    """
    graph = runner.graph
    if graph.is_distributed:
        # A run here has few partitions. Only from the publish on does a step look at all of them anyway.
        has_seen_all_partitions = isinstance(step, FinalStep) or step.follows_publish
        return {step.name} if has_seen_all_partitions else set()
    names = graph.with_downstream_names(step.name)
    if has_failed:
        return names | {ancestor.name for ancestor in step.ancestors}
    if any(later.name == step.name and step in later.ancestors for later in selected_steps):
        return set()
    for ancestor in step.ancestors:
        was_caught_up_on = ancestor not in selected_steps and runner.has_started(ancestor)
        if was_caught_up_on:
            names.add(ancestor.name)
    names_still_to_run = {other.name for other in selected_steps if not runner.has_started(other)} - {step.name}
    return names - names_still_to_run
