"""Where a version's rows come from, as JSON. Its card is written from this, so it is part of the fingerprint."""

import re
from collections.abc import Iterable
from typing import Any

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.recipe import Recipe
from dj_assets.recipe.serialize import serialize
from dj_assets.stages.ingest.step import OriginStep
from dj_assets.stages.shards.step import ShardsStep

FILES_NAMED = 10
SECTIONS = ("models", "datasets", "blends", "sources", "stages")

Provenance = dict[str, dict[str, Any]]
"""By section, then by name."""


def provenance_of(plan: Plan, shards: PieceStep) -> Provenance:
    """Of a dataset, and of those that it is made from."""
    recipe, found = plan.file.recipe, merged([])
    for step in _route(shards):
        results = plan.require_all(step).values()
        counts = [sum(result.rows for result in results), sum(result.rejected for result in results)]
        if not isinstance(step, ShardsStep):
            found["stages"][str(step)] = counts
        for model in step.models:
            settings = recipe.models[model]
            found["models"][model] = serialize(
                {"local": settings.local} if settings.local else {"model": settings.model}
            )
        for name in reversed(list(recipe.ancestry(step.name))):
            found["datasets"][name] = _settings(recipe, name)
        if isinstance(step, OriginStep) and step.dataset.source:
            names = [file.name.encode(errors="replace").decode() for file in plan.files(step.name)]
            found["sources"][step.name] = {"files": len(names), "first": names[:FILES_NAMED]}
    return found


def _route(step: PieceStep) -> list[PieceStep]:
    above = step.deps if isinstance(step, OriginStep) else [step.upstream]
    return list(dict.fromkeys([*(each for dep in above if isinstance(dep, PieceStep) for each in _route(dep)), step]))


def _settings(recipe: Recipe, name: str) -> dict[str, Any]:
    """Without those that shape nothing in the version."""
    settings: dict[str, Any] = serialize(recipe.datasets[name])
    if source := settings.get("source"):  # Nor does the name of a folder that can be moved.
        source["path"] = [re.sub(r"^\.\.\./[^/*?\[]+(?=/|$)", "...", path) for path in source["path"]]
    formats = settings.pop("export", {}).get("formats")
    kept = {key: value for key, value in settings.items() if key not in ("checks", "partition_by")}
    return kept | ({"export": sorted(set(formats))} if formats else {})


def merged(several: Iterable[Provenance]) -> Provenance:
    whole: Provenance = {section: {} for section in SECTIONS}
    for one in several:
        for section in SECTIONS:
            whole[section] |= one[section]
    return whole
