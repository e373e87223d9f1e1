"""Runs steps as Dagster runs in this process, for `dj-assets run`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.step import Step
from dj_assets.graph.activity import own_tags
from dj_assets.graph.build import definitions_of, layout_of
from dj_assets.graph.reporting import Reporter
from dj_assets.graph.sqlite import cheap_sqlite, reusing_migrations
from dj_assets.graph.syncing import sync
from dj_assets.graph.waves import whole_runs

INTERRUPTED = "DagsterExecutionInterruptedError"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Capturing output would take the terminal away from the progress display.
NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


@contextmanager
def open_instance(home: Path) -> Iterator[dg.DagsterInstance]:
    with (
        reusing_migrations(),
        dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": NO_CAPTURE}) as instance,
        cheap_sqlite(instance),
    ):
        yield instance


def materialize(plan: Plan, steps: Sequence[Step], home: Path, progress: Progress) -> list[str]:
    """Gives Dagster's account of each failure. `plan` has the files as they were when `steps` were found stale."""
    layout = layout_of(plan.recipe_file, owns_location=True)
    definitions, wanted = definitions_of(layout, {"progress": progress}, earlier=plan), set(map(str, steps))
    waiting, failed, messages = [step for step in layout.steps if str(step) in wanted], set[Step](), list[str]()
    with open_instance(home) as instance:
        while waiting := [step for step in waiting if failed.isdisjoint(step.ancestors)]:
            launch = whole_runs(layout, waiting)[0]
            result = definitions.resolve_job_def(layout.job_name(launch.scheme)).execute_in_process(
                run_config=QUIET,
                instance=instance,
                asset_selection=list(map(layout.names.step_key, launch.steps)),
                tags=own_tags(layout.names.namespace),
                raise_on_error=False,
            )
            failures = [event for event in result.all_events if event.is_failure]
            if any(INTERRUPTED in str(event.event_specific_data) for event in failures):
                raise KeyboardInterrupt
            if not result.success:
                messages += [event.message or "" for event in failures]
                done = {event.step_key for event in result.get_step_success_events()}
                failed |= {step for step in launch.steps if layout.names.op_name(step) not in done}
            waiting = [step for step in waiting if step not in launch.steps]
    return messages


def sync_names(plan: Plan, names: Sequence[str], home: Path) -> None:
    """Has Dagster show these datasets and blends as the store has them, in no run."""
    layout = layout_of(plan.recipe_file, owns_location=True)
    with open_instance(home) as instance:
        sync(Reporter(layout, plan, instance), names)
