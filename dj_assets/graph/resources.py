"""A recipe's resources, and the plan that one run's assets share."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dagster as dg

from dj_assets.graph.activity import host_tags, own_tags
from dj_assets.graph.names import Names
from dj_assets.plan.plan import Plan
from dj_assets.plan.progress import Progress
from dj_assets.recipe import RecipeFile
from dj_assets.resources import build_model, compute_arguments
from dj_assets.settings import no_such
from dj_resources.configurable import ComputeResource, LocalModelResource, ServerModelResource, StorageResource
from dj_resources.errors import UserError


def model_resource(model: str) -> str:
    return f"model_{model}"


def build_resources(
    file: RecipeFile, names: Names, overrides: Mapping[str, Any], earlier: Plan | None
) -> dict[str, Any]:
    injected: dict[str, Any] = {"storage": StorageResource(), "compute": ComputeResource(**compute_arguments(file))}
    for name in file.recipe.models:
        injected[model_resource(name)] = build_model(file, name, LocalModelResource, ServerModelResource)

    def parts(context: dg.InitResourceContext) -> tuple[Any, Any, dict[str, Any]]:
        found = {name: getattr(context.resources, names.scoped(name)) for name in injected}
        return found["storage"], found["compute"], {name: found[model_resource(name)] for name in file.recipe.models}

    @dg.resource(required_resource_keys=set(map(names.scoped, injected)))
    def plan(context: dg.InitResourceContext) -> Plan:
        """One run's view of the source files and the store."""
        _tag_run(context, own_tags(names.namespace))
        made = Plan(file, *parts(context))
        if earlier:
            made.take_listings(earlier)
        return made

    @dg.resource(required_resource_keys=set(map(names.scoped, injected)))
    def glance(context: dg.InitResourceContext) -> Callable[[], Plan]:
        """Makes views for the sensor, which read no source file and write nothing."""
        _tag_run(context, host_tags())
        return partial(Plan, file, *parts(context), read_only=True, reads_sources=False)

    resources = injected | {"progress": Progress()}
    for name in overrides:
        if name not in resources:
            raise UserError(f"resources: {no_such('resource', name, resources)}")
    resources |= {**overrides, "plan": plan, "glance": glance}
    return {names.scoped(name): resource for name, resource in resources.items()}


def _tag_run(context: dg.InitResourceContext, tags: dict[str, str]) -> None:
    """So that the sensor knows the run, whoever started it."""
    if context.run and context.instance and not tags.items() <= context.run.tags.items():
        context.instance.add_run_tags(context.run.run_id, tags)
