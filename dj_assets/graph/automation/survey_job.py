"""The *survey*: the job that asks the store what is stale, when that is too much work for a sensor's tick.

The store is the results that are saved in the output folder, and a tick is one evaluation of a sensor. For the sensor
that runs stale work, the survey lists the stale partitions in the metadata of its op's output, where a later tick reads
them. For the sensor that only observes, it shows them in the UI.
"""

from collections.abc import Collection

import dagster as dg

from dj_assets.graph.compat.runs import output_metadata
from dj_assets.graph.metadata.descriptions import describe_recipe
from dj_assets.graph.resources import new_read_only_plan, read_only_resource_keys
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.staleness.materialization_reporter import MaterializationReporter
from dj_assets.graph.staleness.stale_partitions import StaleWork, find_stale_partitions
from dj_assets.graph.structure.recipe_graph import RecipeGraph

STALE_LABEL = "stale"
"""The metadata entry that maps the name of each stale step to its stale partition keys."""


def survey_job(graph: RecipeGraph) -> dg.JobDefinition:
    @dg.op(
        name=_op_name(graph),
        config_schema={
            "names": dg.Field([str], list(graph.pipelines)),
            "show": dg.Field(bool, False, description="Show what is stale in the UI, in place of listing it."),
        },
        required_resource_keys=read_only_resource_keys(graph),
    )
    def survey(context: dg.OpExecutionContext) -> dg.Output[None]:
        names = context.op_config["names"]
        if context.op_config["show"]:
            _show_in_ui(context, graph, names)
            return dg.Output(None)
        stale_work = find_stale_partitions(graph, new_read_only_plan(context, graph), names)
        keys_by_step = {str(step): sorted(keys) for step, keys in stale_work.items()}
        return dg.Output(None, metadata={STALE_LABEL: dg.MetadataValue.json(keys_by_step)})

    @dg.job(
        name=graph.names.survey_job,
        description=f"Finds what is stale in {describe_recipe(graph)}, when that is too much for a sensor's tick.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        survey()

    return job


def request_survey(
    graph: RecipeGraph, names: Collection[str], tags: dict[str, str], show_in_ui: bool = False
) -> dg.RunRequest:
    """Return the request for a survey of the named datasets and blends."""
    config = {"names": list(names), "show": show_in_ui}
    run_config = {"ops": {_op_name(graph): {"config": config}}}
    return dg.RunRequest(job_name=graph.names.survey_job, run_config=run_config, tags=tags)


def read_survey_result(graph: RecipeGraph, instance: dg.DagsterInstance, run_id: str) -> StaleWork:
    """Return the stale partitions that a successful survey has listed."""
    keys_by_step = output_metadata(instance, run_id, STALE_LABEL)
    assert isinstance(keys_by_step, dict)
    return {step: set(keys_by_step[str(step)]) for step in graph.steps if str(step) in keys_by_step}


def _op_name(graph: RecipeGraph) -> str:
    return f"{graph.names.survey_job}_store"


def _show_in_ui(context: dg.OpExecutionContext, graph: RecipeGraph, names: Collection[str]) -> None:
    plan = new_read_only_plan(context, graph, reads_sources=True)
    result = sync_event_log(MaterializationReporter(graph, plan, context.instance), names)
    context.log.info("\n".join([*result.problems, result.summary()]))
