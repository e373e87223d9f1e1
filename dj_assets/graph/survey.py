"""Asks the store what is stale. A sensor's tick does that itself, unless the data is large."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.graph.descriptions import describe_recipe
from dj_assets.graph.layout import SURVEY, Layout
from dj_assets.graph.reporting import Reporter
from dj_assets.graph.sources import summarize
from dj_assets.graph.syncing import sync
from dj_assets.graph.waves import StaleWork

T = TypeVar("T")

LOOKUPS_IN_A_TICK = 2_000
"""Each is up to four requests to a bucket."""


def survey(layout: Layout, plan: Plan, names: Collection[str]) -> StaleWork:
    """Of these datasets and blends."""
    found = {}
    for step in (step for step in layout.steps if step.name in names):
        results = plan.results(step)
        if units := [unit for unit, result in results.items() if result is None]:
            found[step] = {layout.key_of(step, unit) for unit in units if unit}
    return found


def is_small(layout: Layout, plan: Plan, names: Collection[str]) -> bool:
    """Whether a tick can look up all the results of these datasets and blends."""
    steps = [step for step in layout.steps if step.name in names and isinstance(step, PieceStep)]
    return sum(len(plan.sources.pieces(root)) for step in steps for root in step.root_datasets()) <= LOOKUPS_IN_A_TICK


def within(seconds: float, plan: Plan, work: Callable[[], T]) -> T | None:
    """None if the work takes longer. A tick that ran out of time would leave no trace, and so do the same again."""
    if seconds <= 0:
        return None
    pool = ThreadPoolExecutor(1, "dj-survey")
    future = pool.submit(work)
    pool.shutdown(wait=False)  # It writes nothing, so one that is late can be left to end.
    if wait([future], seconds).done:
        return future.result()
    plan.resources.compute.cancel()
    return None


def quick_survey(layout: Layout, plan: Plan, names: Collection[str], seconds: float) -> StaleWork | None:
    """None if it would take longer."""
    return within(seconds, plan, partial(survey, layout, plan, names)) if is_small(layout, plan, names) else None


def survey_job(layout: Layout) -> dg.JobDefinition:
    name, glance = layout.names.scoped(SURVEY), layout.names.scoped("glance")

    @dg.op(
        name=f"{name}_store",
        config_schema={
            "names": dg.Field([str], list(layout.pipelines)),
            "show": dg.Field(bool, False, description="Show what is stale in the UI, in place of listing it."),
        },
        required_resource_keys={glance},
    )
    def look(context: dg.OpExecutionContext) -> dg.Output[None]:
        names, show = context.op_config["names"], context.op_config["show"]
        plan = getattr(context.resources, glance)(reads_sources=show)
        if show:
            findings = sync(Reporter(layout, plan, context.instance), names)
            context.log.info("\n".join([*findings.problems, summarize(findings)]))
            return dg.Output(None)
        listed = {str(step): sorted(keys) for step, keys in survey(layout, plan, names).items()}
        return dg.Output(None, metadata={"stale": dg.MetadataValue.json(listed)})

    @dg.job(
        name=name,
        description=f"Finds what is stale in {describe_recipe(layout)}, when that is too much for a sensor's tick.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        look()

    return job


def survey_request(layout: Layout, names: Collection[str], tags: dict[str, str], show: bool = False) -> dg.RunRequest:
    name, config = layout.names.scoped(SURVEY), {"names": list(names), "show": show}
    return dg.RunRequest(job_name=name, run_config={"ops": {f"{name}_store": {"config": config}}}, tags=tags)


def surveyed(layout: Layout, instance: dg.DagsterInstance, run_id: str) -> StaleWork:
    """What a run of the job found."""
    [record] = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_OUTPUT).records
    listed = record.event_log_entry.get_dagster_event().step_output_data.metadata["stale"].value
    assert isinstance(listed, dict)
    return {step: set(listed[str(step)]) for step in layout.steps if str(step) in listed}
