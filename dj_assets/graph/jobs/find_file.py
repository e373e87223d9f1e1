"""The job that says which partition holds a file, for a source with too many files to list in the UI."""

import dagster as dg

from dj_assets.engine.plan import Plan
from dj_assets.graph.assets.step_runner import as_failure
from dj_assets.graph.metadata.escaping import escape_unstorable
from dj_assets.graph.metadata.sources import files_by_partition, partitions_by_file
from dj_assets.graph.resources import new_read_only_plan, read_only_resource_keys
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_resources.errors import UserError

MATCHES_SHOWN = 100


def find_file_job(graph: RecipeGraph) -> dg.JobDefinition:
    job_name = graph.names.find_file_job

    @dg.op(
        name=f"{job_name}_search", config_schema={"file": str}, required_resource_keys=read_only_resource_keys(graph)
    )
    def search(context: dg.OpExecutionContext) -> None:
        _log_matches(context, graph, context.op_config["file"])

    # With this, the Launchpad asks for `file` alone, and not for the nested configuration of an op.
    @dg.config_mapping(config_schema={"file": dg.Field(str, description="Any part of the file's path.")})
    def flat_config(config: dict[str, str]) -> dict[str, object]:
        return {"ops": {search.name: {"config": config}}}

    @dg.job(
        name=job_name,
        description="Says which partition holds a file. In the Launchpad, write `file:` and any part of its path.",
        config=flat_config,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        search()

    return job


def _log_matches(context: dg.OpExecutionContext, graph: RecipeGraph, path_part: str) -> None:
    """Log the matching files of every dataset. Then fail if a source could not be listed, or if nothing matched."""
    plan = new_read_only_plan(context, graph)
    matches = []
    errors = []
    for dataset in graph.file.recipe.datasets:
        try:
            matches += _describe_matches(graph, plan, dataset, path_part)
        except UserError as error:
            errors.append(error)
    for match in matches[:MATCHES_SHOWN]:
        context.log.info(escape_unstorable(match))
    if len(matches) > MATCHES_SHOWN:
        context.log.info(f"{len(matches) - MATCHES_SHOWN:,} more files match. Give more of the path.")
    if errors:
        raise as_failure(errors)
    if not matches:
        raise as_failure([f'No source file has "{path_part}" in its path.'])


def _describe_matches(graph: RecipeGraph, plan: Plan, dataset: str, path_part: str) -> list[str]:
    partitions = partitions_by_file(files_by_partition(graph, plan, dataset))
    return [
        f"{label} is in partition {', '.join(keys)} of {dataset}."
        for label, keys in partitions.items()
        if path_part in label
    ]
