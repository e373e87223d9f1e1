"""A recipe's Dagster resources, and the functions with which ops and sensors get them.

`storage`, `compute`, `progress` and each `model_<name>` can be replaced by the caller of `build_definitions`. Two more
are built from those: the *plan* that all ops of a run share, and a factory of read-only plans for whatever only looks.
A plan is the engine's view of the source files and the *store*, the results that are saved in the output folder. Every
resource's key has the recipe's namespace in front.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dagster as dg

from dj_assets.engine.head_start import HeadStart
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.resources import Resources
from dj_assets.engine.step import PieceStep
from dj_assets.graph.compat.definitions import IMPLICIT_ASSET_JOB
from dj_assets.graph.compat.runs import add_run_tags, instance_folder, set_partition_in_memory
from dj_assets.graph.run_tags import (
    ALL_PARTITIONS_TAG,
    has_partition_tags,
    host_tags,
    parse_listing_tags,
    writing_run_tags,
)
from dj_assets.graph.structure.recipe_graph import RecipeGraph
from dj_assets.resources import build_model, compute_arguments
from dj_assets.settings import unknown_name_message
from dj_assets.sync_note import forget_sync
from dj_resources.configurable import ComputeResource, LocalModelResource, ServerModelResource, StorageResource
from dj_resources.control_codes import escape_log_record
from dj_resources.errors import UserError
from dj_resources.storage import Storage

STORAGE = "storage"
COMPUTE = "compute"
PROGRESS = "progress"
PLAN = "plan"
READ_ONLY_PLANS = "read_only_plans"

Context = dg.OpExecutionContext | dg.AssetCheckExecutionContext | dg.SensorEvaluationContext | dg.InitResourceContext


def build_resources(graph: RecipeGraph, overrides: Mapping[str, Any], head_start: HeadStart | None) -> dict[str, Any]:
    """Return the recipe's resources by their keys. Runs continue from `head_start`, if there is one."""
    file = graph.file
    resources: dict[str, Any] = {STORAGE: StorageResource(), COMPUTE: ComputeResource(**compute_arguments(file))}
    for model in file.recipe.models:
        resources[_model_resource(model)] = build_model(file, model, LocalModelResource, ServerModelResource)
    plan_inputs = {graph.names.scoped(name) for name in resources}
    resources[PROGRESS] = Progress()

    for name in overrides:
        if name not in resources:
            raise UserError(f"resources: {unknown_name_message('resource', name, resources)}")
    resources.update(overrides)
    resources[STORAGE] = _as_storage(resources[STORAGE])
    resources[PLAN] = _plan_resource(graph, plan_inputs, head_start)
    resources[READ_ONLY_PLANS] = _read_only_plans_resource(graph, plan_inputs)
    return {graph.names.scoped(name): resource for name, resource in resources.items()}


def computing_resource_keys(graph: RecipeGraph, models: Iterable[str] = ()) -> set[str]:
    """Return the resources that an op has to require in order to run steps that call these models."""
    names = [STORAGE, COMPUTE, PLAN, PROGRESS, *map(_model_resource, models)]
    return {graph.names.scoped(name) for name in names}


def read_only_resource_keys(graph: RecipeGraph) -> set[str]:
    """Return the resources that an op or a sensor has to require in order to call `new_read_only_plan`."""
    return {graph.names.scoped(READ_ONLY_PLANS)}


def get_plan(context: Context, graph: RecipeGraph) -> Plan:
    """Return the plan that the ops of this run share, if they run in one process."""
    plan: Plan = _get_resource(context, graph, PLAN)
    return plan


def get_progress(context: Context, graph: RecipeGraph) -> Progress:
    progress: Progress = _get_resource(context, graph, PROGRESS)
    return progress


def new_read_only_plan(context: Context, graph: RecipeGraph, reads_sources: bool = False) -> Plan:
    """Return a plan that writes nothing. Without `reads_sources`, a file that no run has hashed counts as stale.

    Each call makes a new one, because a plan lists a source only once, and a sensor's resources may outlive a tick.
    """
    make_plan: Callable[..., Plan] = _get_resource(context, graph, READ_ONLY_PLANS)
    return make_plan(reads_sources=reads_sources)


def _get_resource(context: Context, graph: RecipeGraph, name: str) -> Any:
    if isinstance(context, dg.OpExecutionContext | dg.AssetCheckExecutionContext):
        # Every op starts by getting a resource. Dagster prints its log, which quotes users' files, as it is.
        context.log.addFilter(escape_log_record)
    return getattr(context.resources, graph.names.scoped(name))


def _model_resource(model: str) -> str:
    return f"model_{model}"


def _as_storage(resource: Any) -> Any:
    """Wrap dagster-gcp's `GCSResource` in ours, and return any other resource as it is."""
    if isinstance(resource, Storage | StorageResource):
        return resource
    from dagster_gcp import GCSResource  # It takes seconds to import.

    return StorageResource(gcs=resource) if isinstance(resource, GCSResource) else resource


def _plan_resource(graph: RecipeGraph, required_keys: set[str], head_start: HeadStart | None) -> dg.ResourceDefinition:
    @dg.resource(required_resource_keys=required_keys)
    def plan(context: dg.InitResourceContext) -> Plan:
        """One run's view of the source files and the store."""
        _tag_run(context, writing_run_tags(graph))
        if head_start is None:  # Otherwise `run` has just read the recipe, and looks for changes afterwards.
            _require_unchanged_code(graph)
        run_plan = _make_plan(context, graph, read_only=False, reads_sources=True)
        if head_start:
            run_plan.continue_from(head_start.plan)
            run_plan.memo.set(HeadStart, head_start)
        if context.run and context.instance:
            forget_sync(instance_folder(context.instance), graph.file)
            _allow_run_without_partition(context.run, context.instance, graph)
        return run_plan

    return plan


def _require_unchanged_code(graph: RecipeGraph) -> None:
    """Refuse a run that would store the results of today's values under the fingerprints of earlier ones."""
    if value := next(graph.file.changed_values(), None):
        raise UserError(
            f"{value} has changed since the definitions were built. Call build_definitions again. If that value is a"
            ' cache or a count, give your function the attribute dj_version = "1".'
        )


def _read_only_plans_resource(graph: RecipeGraph, required_keys: set[str]) -> dg.ResourceDefinition:
    @dg.resource(required_resource_keys=required_keys)
    def read_only_plans(context: dg.InitResourceContext) -> Callable[..., Plan]:
        """Makes views of the source files and the store that write nothing."""
        _tag_run(context, host_tags())
        return partial(_make_plan, context, graph, read_only=True)

    return read_only_plans


def _make_plan(context: dg.InitResourceContext, graph: RecipeGraph, read_only: bool, reads_sources: bool) -> Plan:
    storage = _get_resource(context, graph, STORAGE)
    compute = _get_resource(context, graph, COMPUTE)
    models = {model: _get_resource(context, graph, _model_resource(model)) for model in graph.file.recipe.models}
    plan = Plan(graph.file, Resources(storage, compute, models), read_only, reads_sources)
    if context.run and context.instance:
        # Read the run again, because a step in another process may have added a tag.
        stored_run = context.instance.get_run_by_id(context.run.run_id)
        if stored_run:
            plan.sources.snapshots = parse_listing_tags(graph, stored_run)
    return plan


def _tag_run(context: dg.InitResourceContext, tags: dict[str, str]) -> None:
    """Add tags to the current run, if there is one, so that the sensors recognize it whoever started it."""
    if context.run is None or context.instance is None:
        return
    if any(context.run.tags.get(tag) != value for tag, value in tags.items()):
        add_run_tags(context.instance, context.run.run_id, tags)


def _allow_run_without_partition(run: dg.DagsterRun, instance: dg.DagsterInstance, graph: RecipeGraph) -> None:
    """If a run has partitioned assets but names no partition, which Dagster refuses, make it cover all partitions."""
    if has_partition_tags(run):
        return
    for step in graph.steps:
        if isinstance(step, PieceStep) and _is_in_run(graph, step, run):
            key = graph.partitions.any_key(instance, graph.partitions.scheme(step))
            set_partition_in_memory(run, key, {ALL_PARTITIONS_TAG: "true"})
            return


def _is_in_run(graph: RecipeGraph, step: PieceStep, run: dg.DagsterRun) -> bool:
    if run.asset_selection:
        return graph.names.step_key(step) in run.asset_selection
    return run.job_name in (graph.names.materialize_job(graph.partitions.scheme(step)), IMPLICIT_ASSET_JOB)
