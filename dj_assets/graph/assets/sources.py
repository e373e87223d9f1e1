"""The source asset that each dataset and blend starts with. Observing it makes the UI show what is stale.

Observing runs a *sync*, which makes Dagster's event log agree with the results that are saved in the output folder.
"""

from collections.abc import Iterator

import dagster as dg

from dj_assets.graph.assets.step_runner import as_failure
from dj_assets.graph.compat.definitions import assets_in_job, observable_asset, op_name_of, unreported_output
from dj_assets.graph.metadata.descriptions import describe_source_asset, source_kinds
from dj_assets.graph.resources import new_read_only_plan, read_only_resource_keys
from dj_assets.graph.staleness.event_log_sync import sync_event_log
from dj_assets.graph.staleness.materialization_reporter import MaterializationReporter
from dj_assets.graph.structure.recipe_graph import RecipeGraph


def source_asset(graph: RecipeGraph, name: str) -> dg.AssetsDefinition:
    """Return the source asset of the named dataset or blend."""
    key = graph.source_key(name)
    paths = graph.file.recipe.source(name).path if graph.has_source_files(name) else ()
    spec = dg.AssetSpec(
        key,
        deps=[dg.AssetDep(dep.asset_key) for dep in graph.upstream_deps.get(name, ())],
        description=describe_source_asset(graph, name),
        group_name=graph.names.group_name(name),
        kinds=source_kinds(paths),
        metadata={"path": dg.MetadataValue.text(", ".join(paths))} if paths else {},
        partitions_def=graph.partitions.definitions[graph.source_scheme(name)],
    )

    # The op has no inputs, although the asset may have dependencies. The UI's Observe starts a run that names no
    # partition, and in such a run Dagster cannot map a partitioned input.
    @dg.op(name=op_name_of(key), out=dg.Out(dg.Nothing), required_resource_keys=read_only_resource_keys(graph))
    def observe(context: dg.OpExecutionContext) -> Iterator[dg.Output[None]]:
        _observe(context, graph, name)
        yield unreported_output()

    return observable_asset(spec, observe)


def _observe(context: dg.OpExecutionContext, graph: RecipeGraph, name: str) -> None:
    """Sync this dataset or blend, and those made from it whose own source assets are not in the run."""
    selected_keys = assets_in_job(context.job_def)
    downstream = {other for other in graph.with_downstream_names(name) if graph.source_key(other) not in selected_keys}
    plan = new_read_only_plan(context, graph, reads_sources=True)
    reporter = MaterializationReporter(graph, plan, context.instance)
    result = sync_event_log(reporter, {name, *downstream}, always_observe=True)
    context.log.info(result.summary())
    if result.problems:
        raise as_failure(result.problems)
