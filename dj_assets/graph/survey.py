"""Asks the store what is stale, reading no source file. A tick does that itself, unless the data is large."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor, wait

import dagster as dg

from dj_assets.graph.layout import SURVEY, Layout
from dj_assets.graph.waves import StaleWork
from dj_assets.plan.plan import Plan
from dj_assets.plan.step import PieceStep

LOOKUPS_IN_A_TICK = 2_000
"""Each is up to four requests to a bucket."""


def survey(layout: Layout, plan: Plan, names: Collection[str]) -> StaleWork:
    """Of these datasets and blends."""
    found = {}
    for step in (step for step in layout.steps if step.name in names):
        results = plan.results(step)
        if units := [unit for unit, result in results.items() if result is None]:
            found[step] = {layout.key_of(step, unit) for unit in units if unit}
            if found[step] and len(units) == len(results) and not (layout.is_spread or layout.scheme(step)):
                # With the empty ones, so that it is one run and leaves none missing in the UI.
                found[step] = set(layout.definitions[None].get_partition_keys())
    return found


def quick_survey(layout: Layout, plan: Plan, names: Collection[str], seconds: float) -> StaleWork | None:
    """None if it would take longer. A tick that ran out of time would leave no trace, and so do the same again."""
    steps = [step for step in layout.steps if step.name in names and isinstance(step, PieceStep)]
    if seconds <= 0 or sum(len(plan.pieces(root)) for step in steps for root in step.sources()) > LOOKUPS_IN_A_TICK:
        return None
    pool = ThreadPoolExecutor(1, "dj-survey")
    work = pool.submit(survey, layout, plan, names)
    pool.shutdown(wait=False)  # It writes nothing, so one that is late can be left to end.
    return work.result() if wait([work], seconds).done else None


def survey_job(layout: Layout) -> dg.JobDefinition:
    name, glance = layout.names.scoped(SURVEY), layout.names.scoped("glance")

    @dg.op(
        name=f"{name}_store",
        config_schema={"names": dg.Field([str], list(layout.pipelines))},
        required_resource_keys={glance},
    )
    def look(context: dg.OpExecutionContext) -> dg.Output[None]:
        stale = survey(layout, getattr(context.resources, glance)(), context.op_config["names"])
        listed = {str(step): sorted(keys) for step, keys in stale.items()}
        return dg.Output(None, metadata={"stale": dg.MetadataValue.json(listed)})

    @dg.job(name=name, description="Lists what is stale, for the sensor.", executor_def=dg.in_process_executor)
    def job() -> None:
        look()

    return job


def survey_request(layout: Layout, names: Collection[str], tags: dict[str, str]) -> dg.RunRequest:
    name = layout.names.scoped(SURVEY)
    return dg.RunRequest(
        job_name=name, run_config={"ops": {f"{name}_store": {"config": {"names": list(names)}}}}, tags=tags
    )


def surveyed(layout: Layout, instance: dg.DagsterInstance, run_id: str) -> StaleWork:
    """What a run of the job found."""
    [record] = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_OUTPUT).records
    listed = record.event_log_entry.get_dagster_event().step_output_data.metadata["stale"].value
    assert isinstance(listed, dict)
    return {step: set(listed[str(step)]) for step in layout.steps if str(step) in listed}
