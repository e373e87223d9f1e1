"""The observable asset that each dataset and blend starts with. Observing it shows in the UI what is stale."""

from collections.abc import Iterator

import dagster as dg

from dj_assets.graph.compat import observable_asset, silent_output
from dj_assets.graph.descriptions import describe_source, source_kinds
from dj_assets.graph.execution import failure
from dj_assets.graph.layout import Layout
from dj_assets.graph.reporting import Reporter
from dj_assets.graph.syncing import Findings, sync
from dj_resources.errors import UserError


def source_asset(layout: Layout, name: str) -> dg.AssetsDefinition:
    dataset, glance = layout.file.recipe.datasets.get(name), layout.names.scoped("glance")
    paths = dataset.source.path if dataset and dataset.source else ()
    key = layout.source_key(name)
    spec = dg.AssetSpec(
        key,
        deps=[dg.AssetDep(dep.asset_key) for dep in layout.upstream.get(name, ())],
        description=describe_source(layout, has_files=bool(paths)),
        group_name=layout.names.group(name),
        kinds=source_kinds(paths),
        metadata={"path": dg.MetadataValue.text(", ".join(paths))} if paths else {},
        partitions_def=layout.definitions[layout.scheme(layout.pipelines[name].publish)],
    )

    # The op has no inputs, although the asset may have dependencies: Observe starts a run that names no partition,
    # in which Dagster cannot map a partitioned input.
    @dg.op(name=key.to_python_identifier(), out=dg.Out(dg.Nothing), required_resource_keys={glance})
    def observe(context: dg.OpExecutionContext) -> Iterator[dg.Output[None]]:
        plan = getattr(context.resources, glance)(reads_sources=True)
        selection = context.job_def.asset_layer.selected_asset_keys
        below = {each for each in layout.names_below(name) if layout.source_key(each) not in selection}
        findings = sync(Reporter(layout, plan, context.instance), {name, *below}, always_observe=True)
        context.log.info(summarize(findings))
        if findings.problems:
            raise failure(list(map(UserError, findings.problems)))
        yield silent_output()

    return observable_asset(spec, observe)


def summarize(findings: Findings) -> str:
    if findings.stale:
        return f"Stale: {', '.join(each.step for each in findings.stale)}."
    return "Nothing else is stale." if findings.problems else "Everything is up to date."
