"""One asset for each step. It runs the step, and reports what the store now holds."""

from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from dj_assets.engine.runner import IncompleteStep
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.activity import WHOLE, is_unattended, names_partitions
from dj_assets.graph.checks import check_result, check_spec
from dj_assets.graph.compat import silent_output
from dj_assets.graph.descriptions import describe, kinds
from dj_assets.graph.execution import RESOURCES, Execution, failure
from dj_assets.graph.layout import Layout
from dj_assets.graph.resources import model_resource, share_listing
from dj_assets.graph.sqlite import cheap_sqlite
from dj_assets.graph.syncing import sync
from dj_assets.publish.checks import checks_of
from dj_assets.publish.step import PublishStep
from dj_assets.store.lease import lease
from dj_resources.errors import UserError

NO_VALUE: Any = dg.Nothing
"""Results are in the store, and no I/O manager is asked to keep one."""
BACKFILL_TAG = "dagster/backfill"
CATCH_UP_LEASE = "catch-up"
"""No dataset has a dash in its name."""


def step_asset(layout: Layout, step: Step) -> dg.AssetsDefinition:
    names, pipeline, is_partitioned = layout.names, layout.pipelines[step.name], isinstance(step, PieceStep)
    checks = checks_of(pipeline.publish) if step is pipeline.publish else []

    @dg.asset(
        key=names.step_key(step),
        deps=layout.deps(step),
        description=describe(layout, step),
        kinds=kinds(step),
        group_name=names.group(step.name),
        code_version=layout.code_version(step),
        partitions_def=layout.definitions[layout.scheme(step)] if is_partitioned else None,
        backfill_policy=layout.policy if is_partitioned else dg.BackfillPolicy.single_run(),
        pool=layout.pool(step),
        check_specs=[check_spec(check, names.step_key(step)) for check in checks],
        required_resource_keys=set(map(names.scoped, (*RESOURCES, *map(model_resource, step.models)))),
        dagster_type=NO_VALUE,
    )
    def materialize(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with cheap_sqlite(context.instance):
            yield from _materialize(Execution(context.op_execution_context, layout), step)

    return materialize


def _materialize(execution: Execution, step: Step) -> Iterator[dg.Output[None] | dg.AssetCheckResult]:
    context, layout = execution.context, execution.layout
    names_no_partition = WHOLE in context.run.tags or not names_partitions(context.run)
    keys = context.partition_keys if isinstance(step, PieceStep) and not names_no_partition else None
    selection = context.job_def.asset_layer.selected_asset_keys
    selected = [each for each in layout.steps if layout.names.step_key(each) in selection]
    below = [each for each in selected if step in each.ancestors]
    errors: list[UserError | OSError] = []
    try:
        # A backfill's runs of merges name no partition either, though the person chose some.
        is_by_hand = not (is_unattended(context.run) or BACKFILL_TAG in context.run.tags)
        if names_no_partition and is_by_hand and not layout.is_spread:
            errors = _catch_up_above(execution, step)
        if not errors:
            execution.run(step, keys)
            share_listing(context, layout, execution.plan, step)
    except IncompleteStep as error:
        # Dagster skips all below a step that fails, so the other partitions are taken on from here.
        errors = [error, *execution.catch_up((each for each in below if isinstance(each, PieceStep)), keys)]
    except UserError as error:
        errors = [error]
    _sync_after(execution, step, selected, has_failed=bool(errors))
    results = [check_result(check, verdict) for check, verdict in execution.verdicts.get(step, ())]
    if errors:
        yield from results
        raise failure(errors)
    yield silent_output()
    yield from results


def _catch_up_above(execution: Execution, step: Step) -> list[UserError | OSError]:
    """A person's run that names no partition does what is stale above its assets first.

    That makes "Materialize unsynced" right, which never selects a partitioned asset for being stale.
    """
    plan = execution.plan
    plan.invalidate()
    if all(map(plan.is_fresh, step.deps)):
        return []
    with lease(
        plan.store.output, CATCH_UP_LEASE
    ):  # Steps in other processes may need the same work, and it may cost tokens.
        return execution.catch_up(step.ancestors)


def _sync_after(execution: Execution, step: Step, selected: Collection[Step], has_failed: bool) -> None:
    """Once a dataset's part in the run is over, syncs it and what is made from it.

    That looks at every partition, so on a cluster it is left to a publish, which has done so anyway.
    """
    layout = execution.layout
    if layout.is_spread:
        names = {step.name} if isinstance(step, PublishStep) or step.follows_publish else set()
    elif has_failed:
        names = layout.names_below(step.name) | {above.name for above in step.ancestors}
    elif any(each.name == step.name and step in each.ancestors for each in selected):
        return
    else:
        touched = {above.name for above in step.ancestors if above not in selected and execution.has_started(above)}
        to_come = {each.name for each in selected if not execution.has_started(each)} - {step.name}
        names = (layout.names_below(step.name) | touched) - to_come
    sync(execution.reporter, names)
