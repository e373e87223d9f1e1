"""Runs steps as Dagster runs in this process, for `dj-assets run`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from dj_assets.graph.activity import WHOLE, own_tags
from dj_assets.graph.build import definitions_of, layout_of
from dj_assets.graph.layout import Layout, range_tags
from dj_assets.graph.sqlite import cheap_sqlite
from dj_assets.plan.plan import Plan
from dj_assets.plan.progress import Progress
from dj_assets.plan.step import PieceStep, Step

INTERRUPTED = "DagsterExecutionInterruptedError"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Capturing output would take the terminal away from the progress display.
NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


@contextmanager
def open_instance(home: Path) -> Iterator[dg.DagsterInstance]:
    with (
        cheap_sqlite(),
        dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": NO_CAPTURE}) as instance,
    ):
        yield instance


def materialize(plan: Plan, steps: Sequence[Step], home: Path, progress: Progress) -> list[str]:
    """Gives Dagster's account of each failure. `plan` has the files as they were when `steps` were found stale."""
    layout = layout_of(plan.file)
    definitions, wanted = definitions_of(layout, {"progress": progress}, earlier=plan), set(map(str, steps))
    waiting, failed, messages = [step for step in layout.steps if str(step) in wanted], set[Step](), list[str]()
    tags = own_tags(layout.names.namespace) | ({WHOLE: "true"} if layout.named else {})
    with open_instance(home) as instance:
        for name in layout.named:
            layout.register(instance, plan, name)
        while waiting := [step for step in waiting if failed.isdisjoint(step.ancestors)]:
            scheme, batch = layout.scheme(waiting[0]), list[Step]()
            for step in waiting:  # A run has one kind of partitions.
                if layout.scheme(step) == scheme and all(dep in batch or dep not in waiting for dep in step.ancestors):
                    batch.append(step)
            result = definitions.resolve_job_def(layout.job_name(scheme)).execute_in_process(
                run_config=QUIET,
                instance=instance,
                asset_selection=list(map(layout.names.step_key, batch)),
                tags=range_tags(_keys(layout, instance, plan, batch)) | tags,
                raise_on_error=False,
            )
            failures = [event for event in result.all_events if event.is_failure]
            if any(INTERRUPTED in str(event.event_specific_data) for event in failures):
                raise KeyboardInterrupt
            if not result.success:
                messages += [event.message or "" for event in failures]
                done = {event.asset_key for event in result.get_asset_materialization_events()}
                failed |= {step for step in batch if layout.names.step_key(step) not in done}
            waiting = [step for step in waiting if step not in batch]
    return messages


def _keys(layout: Layout, instance: dg.DagsterInstance, plan: Plan, steps: Sequence[Step]) -> Sequence[str]:
    """All static ones. Named ones can be thousands, so only the span of those that are stale or new to Dagster."""
    if not (steps := [step for step in steps if isinstance(step, PieceStep)]):
        return []
    if layout.scheme(steps[0]) is None:
        return layout.keys(instance, None)
    keys, wanted = layout.keys(instance, layout.scheme(steps[0])), set[str]()
    for step in steps:
        wanted |= {layout.key_of(step, piece) for piece, result in plan.results(step).items() if piece and not result}
        wanted |= set(keys) - instance.get_materialized_partitions(layout.names.step_key(step))
    places = [place for place, key in enumerate(keys) if key in wanted] or [len(keys) - 1]
    return keys[places[0] : places[-1] + 1]
