"""A version's provenance: the sources, settings and steps that its rows came from, as JSON.

The version's card, its README.md, is written from this. So it is part of the hash that names the version.
"""

import re
from collections.abc import Iterable
from typing import Any

from dj_assets.engine.context import StepContext
from dj_assets.engine.origins import OriginStep
from dj_assets.engine.step import PieceStep
from dj_assets.recipe import DatasetConfig
from dj_assets.recipe.serialize import serialize

FILES_NAMED = 10
"""How many of a source's files the card names."""
SECTIONS = ("models", "datasets", "blends", "sources", "stages")
KEY_ORDER = ("source", "from", "qa", "filter", "dedup", "splits", "vocabulary", "shards")
"""The order of a dataset's keys in the card. Changing it would rename every version. Any other keys follow these."""
KEYS_LEFT_OUT = ("checks", "partition_by", "export")
"""A dataset's settings that are not copied into the card. Of `export`, only the formats are shown."""
MOVABLE_FOLDER = re.compile(r"^\.\.\./[^/*?\[]+(?=/|$)")
"""The last folder of an absolute path, which `serialize` leaves after "..."."""

Provenance = dict[str, dict[str, Any]]
"""For each of `SECTIONS`, its entries by their names."""


def provenance_of(context: StepContext, shards: PieceStep) -> Provenance:
    """Return the provenance of a dataset, including the datasets that it is made from, given its shards step."""
    recipe = context.recipe
    provenance = merged([])
    for step in _row_steps_up_to(shards):
        results = context.results.require_all(step).values()
        if step is not shards:
            rows = sum(result.rows for result in results)
            rejected = sum(result.rejected for result in results)
            provenance["stages"][str(step)] = [rows, rejected]
        for name in step.models:
            model = recipe.models[name]
            provenance["models"][name] = serialize({"local": model.local} if model.local else {"model": model.model})
        for name in reversed(list(recipe.ancestry(step.name))):
            provenance["datasets"][name] = _dataset_settings(recipe.datasets[name])
        if step.reads_files:
            files = context.sources.files(step.name)
            first_names = [file.name.encode(errors="replace").decode() for file in files[:FILES_NAMED]]
            provenance["sources"][step.name] = {"files": len(files), "first": first_names}
    return provenance


def _row_steps_up_to(last: PieceStep) -> list[PieceStep]:
    """Return `last` and every step that rows pass through before it, in each dataset that they come from."""
    inputs = last.deps if isinstance(last, OriginStep) else [last.upstream]
    steps = []
    for step in inputs:
        if isinstance(step, PieceStep):
            steps += _row_steps_up_to(step)
    return list(dict.fromkeys([*steps, last]))


def _dataset_settings(dataset: DatasetConfig) -> dict[str, Any]:
    """Return only the settings that shape the version. Changing another, or moving a folder, must not rename it."""
    settings: dict[str, Any] = serialize(dataset)
    if dataset.shards is None:  # Going without shards must not rename the versions of the datasets made from it.
        del settings["shards"]
    if source := settings.get("source"):
        source["path"] = [MOVABLE_FOLDER.sub("...", path) for path in source["path"]]
    ordered_keys = dict.fromkeys([*KEY_ORDER, *settings])
    shown = {key: settings[key] for key in ordered_keys if key in settings and key not in KEYS_LEFT_OUT}
    if dataset.export.formats:
        shown["export"] = sorted(set(dataset.export.formats))
    return shown


def merged(provenances: Iterable[Provenance]) -> Provenance:
    combined: Provenance = {section: {} for section in SECTIONS}
    for provenance in provenances:
        for section in SECTIONS:
            combined[section] |= provenance[section]
    return combined
