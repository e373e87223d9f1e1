"""A recipe's resources, and the plan that one run's assets share."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import dagster as dg

from dj_assets.engine.listing_snapshot import ListingSnapshot
from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.resources import Resources
from dj_assets.engine.step import PieceStep, Step
from dj_assets.graph.activity import WHOLE, host_tags, names_partitions, own_tags
from dj_assets.graph.compat import pretend_partition
from dj_assets.graph.layout import Layout
from dj_assets.resources import build_model, compute_arguments
from dj_assets.settings import unknown_name_message
from dj_assets.sync_note import forget_sync
from dj_resources.configurable import ComputeResource, LocalModelResource, ServerModelResource, StorageResource
from dj_resources.errors import UserError
from dj_resources.storage import Storage

IN_PROCESS = ("in_process", "execute_in_process_executor")


def model_resource(model: str) -> str:
    return f"model_{model}"


def build_resources(layout: Layout, overrides: Mapping[str, Any], earlier: Plan | None) -> dict[str, Any]:
    file, names = layout.file, layout.names
    injected: dict[str, Any] = {"storage": StorageResource(), "compute": ComputeResource(**compute_arguments(file))}
    for name in file.recipe.models:
        injected[model_resource(name)] = build_model(file, name, LocalModelResource, ServerModelResource)

    def planner(context: dg.InitResourceContext) -> Callable[..., Plan]:
        found = {name: getattr(context.resources, names.scoped(name)) for name in injected}
        models = {name: found[model_resource(name)] for name in file.recipe.models}

        def make(read_only: bool = True, reads_sources: bool = False) -> Plan:
            made = Plan(file, Resources(found["storage"], found["compute"], models), read_only, reads_sources)
            made.sources.snapshots = _snapshots(context, layout)
            return made

        return make

    @dg.resource(required_resource_keys=set(map(names.scoped, injected)))
    def plan(context: dg.InitResourceContext) -> Plan:
        """One run's view of the source files and the store."""
        _tag_run(context, own_tags(names.namespace))
        made = planner(context)(read_only=False, reads_sources=True)
        if earlier:
            made.continue_from(earlier)
        if context.run and context.instance:
            forget_sync(context.instance.root_directory, file)
            _allow_no_partition(context.run, context.instance, layout)
        return made

    @dg.resource(required_resource_keys=set(map(names.scoped, injected)))
    def glance(context: dg.InitResourceContext) -> Callable[..., Plan]:
        """Makes views that write nothing, and read no source file unless they are asked to."""
        _tag_run(context, host_tags())
        return planner(context)

    resources = injected | {"progress": Progress()}
    for name in overrides:
        if name not in resources:
            raise UserError(f"resources: {unknown_name_message('resource', name, resources)}")
    resources |= {**overrides, "plan": plan, "glance": glance}
    resources["storage"] = _as_storage(resources["storage"])
    return {names.scoped(name): resource for name, resource in resources.items()}


def _as_storage(resource: Any) -> Any:
    if isinstance(resource, Storage | StorageResource):
        return resource
    from dagster_gcp import GCSResource  # It takes seconds to import.

    return StorageResource(gcs=resource) if isinstance(resource, GCSResource) else resource


def _tag_run(context: dg.InitResourceContext, tags: dict[str, str]) -> None:
    """So that the sensor knows the run, whoever started it."""
    if context.run and context.instance and not tags.items() <= context.run.tags.items():
        context.instance.add_run_tags(context.run.run_id, tags)


def _allow_no_partition(run: dg.DagsterRun, instance: dg.DagsterInstance, layout: Layout) -> None:
    """A run of partitioned assets that names no partition is a run of them all."""
    if names_partitions(run):
        return
    for step in layout.steps:
        scheme = layout.scheme(step)
        in_job = run.job_name in (layout.job_name(scheme), "__ASSET_JOB")
        is_selected = layout.names.step_key(step) in run.asset_selection if run.asset_selection else in_job
        if is_selected and isinstance(step, PieceStep):
            pretend_partition(run, layout.any_key(instance, scheme), {WHOLE: "true"})
            return


def _listing_tag(layout: Layout, dataset: str) -> str:
    return f"dj_assets/files_of_{layout.names.group(dataset)}"


def listing_tags(layout: Layout, plan: Plan, names: Collection[str]) -> dict[str, str]:
    """Runs with these tags keep to the files that this plan has listed, and leave later ones to the next."""
    datasets = layout.file.recipe.datasets
    sources = [name for name in names if name in datasets and datasets[name].source]
    return {_listing_tag(layout, name): str(ListingSnapshot.of(plan.sources.files(name))) for name in sources}


def share_listing(context: dg.OpExecutionContext, layout: Layout, plan: Plan, step: Step) -> None:
    """Where each step has a process of its own, has the later ones keep to the files that this one has read."""
    if step.reads_files and context.job_def.executor_def.name not in IN_PROCESS:
        context.instance.add_run_tags(context.run_id, listing_tags(layout, plan, [step.name]))


def _snapshots(context: dg.InitResourceContext, layout: Layout) -> dict[str, ListingSnapshot]:
    # The run is read again, since a step in another process may have added a tag.
    run = context.instance.get_run_by_id(context.run.run_id) if context.run and context.instance else None
    tags = {name: run.tags.get(_listing_tag(layout, name)) for name in layout.file.recipe.datasets} if run else {}
    return {name: ListingSnapshot.parse(text) for name, text in tags.items() if text}
