"""The assets that a recipe depends on but does not make.

There are two kinds. *Upstream assets* are a team's own Dagster assets, which write a dataset's source files and are
given as the `deps` of `build_definitions`. *External members* are datasets that this recipe did not make, and that a
blend, which is a mixture of datasets, names by their path.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import dagster as dg

from dj_assets.graph.structure.names import DagsterNames
from dj_assets.recipe import Recipe, RecipeFile
from dj_assets.settings import unknown_name_message
from dj_resources.errors import UserError


def parse_upstream_deps(recipe: Recipe, deps: Mapping[str, Iterable[Any]]) -> dict[str, list[dg.AssetDep]]:
    """Check the `deps` of `build_definitions`, and return each dataset's upstream assets as `AssetDep`s."""
    datasets_with_source = [name for name, dataset in recipe.datasets.items() if dataset.source]
    deps_by_dataset = {}
    for name, assets in deps.items():
        if name not in datasets_with_source:
            raise UserError(f"deps: {unknown_name_message('dataset with a source', name, datasets_with_source)}")
        if isinstance(assets, str | dg.AssetKey | dg.AssetDep | dg.AssetSpec) or not isinstance(assets, Iterable):
            raise UserError(f'deps: give "{name}" a list of assets, even if it is only one.')
        deps_by_dataset[name] = _as_asset_deps(assets)
    return deps_by_dataset


def _as_asset_deps(assets: Iterable[Any]) -> list[dg.AssetDep]:
    # A throwaway spec converts every form of dependency that Dagster accepts.
    deps = dg.AssetSpec(["any", "key"], deps=assets).deps
    # Any upstream partition may write a file of any of the dataset's partitions, unless the user says otherwise.
    return [
        dg.AssetDep(dep.asset_key, partition_mapping=dep.partition_mapping or dg.AllPartitionMapping()) for dep in deps
    ]


class ExternalMembers:
    """One asset for each path that the recipe's blends read.

    Its key is `<blend>/source_<last part of the path>`, under the first blend that names the path.
    """

    def __init__(self, file: RecipeFile, names: DagsterNames) -> None:
        self._locations = {blend: _member_locations(file, blend) for blend in file.recipe.blends}
        self._keys: dict[str, dg.AssetKey] = {}
        self.specs: list[dg.AssetSpec] = []
        for blend, locations in self._locations.items():
            for location in locations:
                if location not in self._keys:
                    key = _unused_key(names, blend, location, self._keys.values())
                    self._keys[location] = key
                    self.specs.append(_member_spec(key, location, names.group_name(blend)))

    def keys_read_by(self, name: str) -> list[dg.AssetKey]:
        """Return the external members of a blend. A dataset has none."""
        return [self._keys[location] for location in self._locations.get(name, ())]


def _member_locations(file: RecipeFile, blend: str) -> list[str]:
    """Return the locations of a blend's external members, and then of the files that any member's `aux` names."""
    members = [member for _, member, _ in file.recipe.blends[blend].walk(blend)]
    paths = [member.path for member in members]
    for member in members:
        paths += [aux.path or aux.fs_path for aux in member.aux.values()]
    return list(dict.fromkeys(file.locate(path).rstrip("/") for path in paths if path))


def _unused_key(names: DagsterNames, blend: str, location: str, used_keys: Collection[dg.AssetKey]) -> dg.AssetKey:
    """Return the key for a location, with a number added if another location ends in the same way."""
    last_part = location.rpartition("/")[2].removesuffix(".yaml")
    stem = "source_" + re.sub(r"\W+", "_", last_part, flags=re.ASCII)
    key = names.asset_key(blend, stem)
    number = 1
    while key in used_keys:
        number += 1
        key = names.asset_key(blend, f"{stem}_{number}")
    return key


def _member_spec(key: dg.AssetKey, location: str, group_name: str) -> dg.AssetSpec:
    return dg.AssetSpec(
        key,
        description="Prepared elsewhere, and read by a blend where it lies.",
        group_name=group_name,
        kinds={"file"},
        metadata={"path": dg.MetadataValue.text(location)},
    )
