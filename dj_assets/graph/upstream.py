"""The `deps` of `build_definitions`: a team's own assets, which write a dataset's source files."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from dj_assets.recipe import Recipe
from dj_assets.settings import unknown_name_message
from dj_resources.errors import UserError


def upstream_deps(recipe: Recipe, deps: Mapping[str, Iterable[Any]]) -> dict[str, list[dg.AssetDep]]:
    """Any partition of theirs may write a file of any partition of ours, unless an `AssetDep` says otherwise."""
    with_files = [name for name, dataset in recipe.datasets.items() if dataset.source]
    found = {}
    for name, assets in deps.items():
        if name not in with_files:
            raise UserError(f"deps: {unknown_name_message('dataset with a source', name, with_files)}")
        if isinstance(assets, str | dg.AssetKey | dg.AssetDep | dg.AssetSpec) or not isinstance(assets, Iterable):
            raise UserError(f'deps: give "{name}" a list of assets, even if it is only one.')
        found[name] = [
            dg.AssetDep(dep.asset_key, partition_mapping=dep.partition_mapping or dg.AllPartitionMapping())
            for dep in dg.AssetSpec(["any", "key"], deps=assets).deps
        ]
    return found
