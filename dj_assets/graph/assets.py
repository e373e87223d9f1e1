"""One asset for each step. It runs the step, and reports what the store now holds."""

import time
from collections.abc import Iterator

import dagster as dg

from dj_assets.graph.activity import WHOLE, is_unattended
from dj_assets.graph.blends import external_keys
from dj_assets.graph.checks import check_result, check_spec
from dj_assets.graph.descriptions import describe, kinds, source_kinds
from dj_assets.graph.layout import Layout
from dj_assets.graph.resources import model_resource
from dj_assets.plan.plan import Plan, code_version
from dj_assets.plan.progress import Progress
from dj_assets.plan.reasons import why_merging
from dj_assets.plan.runner import run_step
from dj_assets.plan.step import Merge, PieceStep, Step
from dj_assets.stages.checks import checks_of, judge, refusal
from dj_assets.stages.export.publish import Publish
from dj_assets.stages.ingest.step import Ingest
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError


def source_asset(layout: Layout, name: str) -> dg.AssetSpec:
    paths = layout.file.recipe.source(name).path
    return dg.AssetSpec(
        layout.names.key(name, "source"),
        description="The files that the dataset is read from.",
        group_name=layout.names.group(name),
        kinds=source_kinds(paths),
        metadata={"path": dg.MetadataValue.text(", ".join(paths))},
    )


def _deps(layout: Layout, step: Step) -> Iterator[dg.AssetDep]:
    for dep in step.deps:
        differ = (
            isinstance(step, PieceStep) and isinstance(dep, PieceStep) and layout.scheme(dep) != layout.scheme(step)
        )
        yield dg.AssetDep(layout.names.step_key(dep), partition_mapping=dg.AllPartitionMapping() if differ else None)
    sources = [layout.names.key(step.name, "source")] if isinstance(step, Ingest) else []
    yield from map(dg.AssetDep, [*sources, *external_keys(step, layout.names)])


def step_asset(layout: Layout, step: Step) -> dg.AssetsDefinition:
    names, pipeline, is_partitioned = layout.names, layout.pipelines[step.name], isinstance(step, PieceStep)
    checks = checks_of(pipeline) if step is pipeline.publish else []
    resources = ["storage", "compute", "plan", "progress", *map(model_resource, step.models)]

    @dg.asset(
        key=names.step_key(step),
        deps=list(_deps(layout, step)),
        description=describe(step),
        kinds=kinds(step),
        group_name=names.group(step.name),
        code_version=code_version(step)[:16],
        partitions_def=layout.definitions[layout.scheme(step)] if is_partitioned else None,
        backfill_policy=layout.policy if is_partitioned else dg.BackfillPolicy.single_run(),
        pool=layout.pool(step),
        check_specs=[check_spec(check, names.step_key(step)) for check in checks],
        required_resource_keys=set(map(names.scoped, resources)),
    )
    def materialize(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        plan: Plan = getattr(context.resources, names.scoped("plan"))
        progress: Progress = getattr(context.resources, names.scoped("progress"))
        try:
            try:
                verdicts = judge(plan, checks, is_unattended(context.run))
                why = why_merging(plan, step) if isinstance(step, Merge) and not plan.result(step) else ""
                if failed := [(check, verdict) for check, verdict in verdicts if check.blocks and not verdict.passed]:
                    yield from (check_result(*each) for each in verdicts)
                    raise refusal(failed)
            except Exception as error:
                progress.failed(step, error)
                raise
            yield _run(context, layout, plan, step, progress, why)
        except UserError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        yield from (check_result(*each) for each in verdicts)

    return materialize


def _run(
    context: dg.AssetExecutionContext, layout: Layout, plan: Plan, step: Step, progress: Progress, why: str
) -> dg.MaterializeResult[None]:
    from dj_assets.graph.metadata import merge_metadata, partition_metadata

    has_keys = isinstance(step, PieceStep) and (context.has_partition_key or context.has_partition_key_range)
    keys, began = list(context.partition_keys) if has_keys else [], time.perf_counter()
    wanted = keys if layout.scheme(step) else list(map(int, keys))
    outcome = run_step(plan, step, wanted if keys and WHOLE not in context.run.tags else None, progress)
    seconds = time.perf_counter() - began
    for warning in outcome.warnings:
        context.log.warning(warning)
    if isinstance(step, Ingest):  # Or the UI would show the source as missing.
        files = plan.files(step.name)
        listed = {"files": len(files), "bytes": sum(file.entry.size for file in files)}
        context.log_event(dg.AssetMaterialization(layout.names.key(step.name, "source"), metadata=listed))
    metadata = {}
    if keys and isinstance(step, PieceStep):
        for key, found in partition_metadata(layout, plan, step, outcome, keys, seconds).items():
            context.add_asset_metadata(found, partition_key=key)
    else:
        metadata = merge_metadata(plan, step, outcome, why, seconds)
    if isinstance(step, Publish) and outcome.computed:
        context.log.info(f"Published {plan.output.locate(outcome.results[None].facts['version'])}.")
    if outcome.usage and outcome.usage.requests:
        context.log.info(f"{step} spent {outcome.usage}.")
        metadata |= {f"run_{name}": count for name, count in outcome.usage._asdict().items()}
    version = hash_json([plan.fingerprint(step, unit) for unit in outcome.results])[:16]
    return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=metadata)
