"""Runs steps as Dagster runs inside this process, for `run`. It needs no daemon and no webserver.

`home` is the folder of the Dagster instance. The *store* is the results that are saved in the output folder, and a
`Plan` is the engine's view of the store and the source files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from dj_assets.engine.head_start import HeadStart
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.step import Step
from dj_assets.graph.build import build_graph, definitions_of
from dj_assets.graph.compat.alembic_scripts import cached_migration_scripts
from dj_assets.graph.compat.definitions import resolve_job
from dj_assets.graph.compat.runs import NO_OUTPUT_CAPTURE, is_interruption
from dj_assets.graph.compat.sqlite import (
    begin_log_of_runless_events,
    fast_database_creation,
    fast_event_log,
    fast_run_storage,
)
from dj_assets.graph.run_batches import RunBatch, batch_by_scheme
from dj_assets.graph.run_tags import writing_run_tags
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.staleness.materialization_reporter import MaterializationReporter
from dj_assets.graph.structure.recipe_graph import RecipeGraph

QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def open_instance(home: Path) -> Iterator[dg.DagsterInstance]:
    """Open the Dagster instance in a folder, set up for speed."""
    # Capturing output would take the terminal away from the progress display.
    overrides = {"compute_logs": NO_OUTPUT_CAPTURE}
    with (
        cached_migration_scripts(),
        fast_database_creation(home),
        dg.DagsterInstance.local_temp(str(home), overrides=overrides) as instance,
        fast_event_log(instance),
        fast_run_storage(instance),
    ):
        yield instance


def materialize(head_start: HeadStart, steps: Sequence[Step], home: Path, progress: Progress) -> list[str]:
    """Bring these steps up to date, and return Dagster's message for each failure.

    The runs use the files that were listed when the steps were found stale, and what `head_start` computes. A step that
    fails stops only those that depend on it.
    """
    plan = head_start.plan
    graph = build_graph(plan.recipe_file, owns_location=True)
    resources = {"progress": progress, "compute": plan.resources.compute}
    definitions = definitions_of(graph, resources, head_start=head_start)
    step_names = {str(step) for step in steps}  # The graph has step objects of its own.
    pending = [step for step in graph.steps if str(step) in step_names]
    messages = []
    with open_instance(home) as instance:
        begin_log_of_runless_events(instance)
        while pending:
            batch = batch_by_scheme(graph, pending)[0]
            result = _execute_batch(graph, definitions, instance, batch)
            failures = [event for event in result.all_events if event.is_failure]
            if any(is_interruption(event) for event in failures):
                raise KeyboardInterrupt
            pending = [step for step in pending if step not in batch.steps]
            if not result.dagster_run.is_success:
                messages += [event.message or "" for event in failures]
                unfinished = _unfinished_steps(graph, batch, result)
                pending = [step for step in pending if unfinished.isdisjoint(step.ancestors)]
    return messages


def sync_without_run(plan: Plan, names: Sequence[str], home: Path) -> None:
    """Make Dagster show these datasets and blends as the store has them. It starts no run and computes nothing."""
    graph = build_graph(plan.recipe_file, owns_location=True)
    with open_instance(home) as instance:
        sync_event_log(MaterializationReporter(graph, plan, instance), names)


def _execute_batch(
    graph: RecipeGraph, definitions: dg.Definitions, instance: dg.DagsterInstance, batch: RunBatch
) -> dg.ExecuteInProcessResult:
    job = resolve_job(definitions, graph.names.materialize_job(batch.scheme))
    return job.execute_in_process(
        run_config=QUIET_RUN_CONFIG,
        instance=instance,
        asset_selection=[graph.names.step_key(step) for step in batch.steps],
        tags=writing_run_tags(graph),
        raise_on_error=False,
    )


def _unfinished_steps(graph: RecipeGraph, batch: RunBatch, result: dg.ExecuteInProcessResult) -> set[Step]:
    succeeded_ops = {event.step_key for event in result.all_events if event.is_step_success}
    return {step for step in batch.steps if graph.names.op_name(step) not in succeeded_ops}
