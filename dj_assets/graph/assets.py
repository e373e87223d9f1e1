"""One asset for each step. It runs the step, and reports what the store now holds."""

import inspect
from collections.abc import Iterable
from typing import Any

import dagster as dg

from dj_assets.graph.blends import external_keys
from dj_assets.graph.names import Names
from dj_assets.graph.resources import model_resource
from dj_assets.plan.plan import Plan, Unit, code_version
from dj_assets.plan.progress import Outcome, Progress
from dj_assets.plan.runner import run_step
from dj_assets.plan.step import PieceStep, Step
from dj_assets.recipe import RecipeFile
from dj_assets.stages.export.pointer import pointer_path
from dj_assets.stages.export.publish import Publish
from dj_assets.stages.ingest.step import Ingest
from dj_assets.store.hashing import hash_json
from dj_resources.errors import UserError

FILES_SHOWN = 20
GPU_POOL = "gpu"


def source_asset(file: RecipeFile, name: str, names: Names) -> dg.AssetSpec:
    return dg.AssetSpec(
        names.key(name, "source"),
        description="The files that the dataset is read from.",
        group_name=names.group(name),
        kinds={"file"},
        metadata={"path": dg.MetadataValue.text(", ".join(file.recipe.source(name).path))},
    )


def step_asset(
    step: Step, names: Names, partitions: dg.PartitionsDefinition, backfill_policy: dg.BackfillPolicy
) -> dg.AssetsDefinition:
    is_partitioned = isinstance(step, PieceStep)
    resources = ["storage", "compute", "plan", "progress", *map(model_resource, step.models)]
    sources = [names.key(step.name, "source")] if isinstance(step, Ingest) else []

    @dg.asset(
        key=names.step_key(step),
        deps=[*map(names.step_key, step.deps), *sources, *external_keys(step, names)],
        description=inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0],
        group_name=names.group(step.name),
        code_version=code_version(step)[:16],
        partitions_def=partitions if is_partitioned else None,
        backfill_policy=backfill_policy if is_partitioned else dg.BackfillPolicy.single_run(),
        pool=GPU_POOL if step.runs_torch and step.file.recipe.compute.device != "cpu" else None,
        required_resource_keys=set(map(names.scoped, resources)),
    )
    def materialize(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
        plan: Plan = getattr(context.resources, names.scoped("plan"))
        progress: Progress = getattr(context.resources, names.scoped("progress"))
        has_keys = is_partitioned and (context.has_partition_key or context.has_partition_key_range)
        keys = list(map(int, context.partition_keys)) if has_keys else None
        try:
            outcome = run_step(plan, step, keys, progress)
        except UserError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        for warning in outcome.warnings:
            context.log.warning(warning)
        for key in keys or ():
            context.add_asset_metadata(_metadata(plan, step, outcome.within(key)), partition_key=str(key))
        version = hash_json([plan.fingerprint(step, unit) for unit in outcome.results])[:16]
        metadata = None if keys else _metadata(plan, step, outcome)
        if outcome.usage and outcome.usage.requests:
            context.log.info(f"{step} spent {outcome.usage}.")
            metadata = (metadata or {}) | {f"run_{name}": count for name, count in outcome.usage._asdict().items()}
        return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=metadata)

    return materialize


def _metadata(plan: Plan, step: Step, outcome: Outcome) -> dict[str, Any]:
    tally = outcome.tally()
    metadata: dict[str, Any] = vars(tally).copy()
    if isinstance(step, PieceStep):
        return metadata | {"dagster/partition_row_count": tally.rows, "files": _files(outcome.results)}
    if isinstance(step, Publish):
        facts = outcome.results[None].facts
        metadata |= {
            "dagster/row_count": tally.rows,
            "path": dg.MetadataValue.path(plan.output.locate(facts["version"])),
            "metadataset": dg.MetadataValue.path(plan.output.locate(pointer_path(step.name))),
            "splits": dg.MetadataValue.json(facts["splits"]),
        }
    return metadata


def _files(units: Iterable[Unit]) -> dg.MetadataValue[str]:
    labels = list(dict.fromkeys(span.file.label for unit in units if unit for span in unit.spans))
    more = f" and {len(labels) - FILES_SHOWN:,} more" if len(labels) > FILES_SHOWN else ""
    return dg.MetadataValue.text(", ".join(labels[:FILES_SHOWN]) + more)
