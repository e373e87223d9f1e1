"""Makes the files of a view: a small dataset that has no shards of its own, and names another dataset's.

A blend writes a view so that the data loader Energon loads a dataset with other exclusions or other loading code, while
that dataset stays untouched.
"""

from collections.abc import Iterable
from typing import Any

from dj_assets.energon.address import Address
from dj_assets.energon.compat import FIELD_MAP_LOADER, join_patch_source
from dj_assets.energon.meta_files import (
    CONFIG_FILE,
    INFO_FILE,
    SPLIT_JSON_FILE,
    info_json,
    parse_exclusion,
    split_json,
)
from dj_assets.energon.prepared import PreparedDataset
from dj_assets.energon.yaml_files import energon_yaml

PART_FILTER = """\
PARTS = {parts!r}


def part_filter(part):
    return PARTS is None or part in PARTS
"""
"""The template of a Python file that does what a list under `part_filter` does."""


def shard_list_files(dataset: PreparedDataset, split: str, exclusions: Iterable[str], view: Address) -> dict[str, str]:
    """Return the files of `.nv-meta` that give a view in the folder `view` one split of the dataset."""

    def path_from_view(shard: str) -> str:
        return (dataset.address / shard).path_from(view)

    view_exclusions = []
    for exclusion in exclusions:
        shard, key = parse_exclusion(exclusion)
        view_exclusions.append(path_from_view(shard) if key is None else f"{path_from_view(shard)}/{key}")
    samples_by_shard = {path_from_view(shard): samples for shard, samples in dataset.counts.items()}
    split_shards = [path_from_view(shard) for shard in dataset.splits[split] if shard in dataset.counts]
    return {INFO_FILE: info_json(samples_by_shard), SPLIT_JSON_FILE: split_json({split: split_shards}, view_exclusions)}


def loader_files(dataset: PreparedDataset, patch_joins: bool) -> dict[str, str | bytes]:
    """Return a view's `dataset.yaml` and the Python files that it names, which load samples as the dataset does."""
    config = dict(dataset.config)
    python_files = {}
    for setting, source in dataset.code.items():
        _, colon, function = config[setting].rpartition(":")
        config[setting] = f"{setting}.py:{function if colon else setting}"
        python_files[f"{setting}.py"] = source

    if patch_joins:
        # A dataset's own Python files are the only code that Energon runs with nothing else installed.
        if "field_map" in config:
            python_files = _replace_field_map_with_code(config)
        elif not python_files:
            python_files = _replace_part_filter_with_code(config)
        first_file = next(iter(python_files))
        python_files[first_file] += join_patch_source().encode()
    return {CONFIG_FILE: energon_yaml(config), **python_files}


def _replace_field_map_with_code(config: dict[str, Any]) -> dict[str, bytes]:
    """Change `config` so that it names a Python file instead, and return that file by its name."""
    source = FIELD_MAP_LOADER.format(field_map=config.pop("field_map"))
    config["sample_loader"] = "fields.py:sample_loader"
    config["part_filter"] = "fields.py:part_filter"
    return {"fields.py": source.encode()}


def _replace_part_filter_with_code(config: dict[str, Any]) -> dict[str, bytes]:
    """Change `config` so that it names a Python file instead, and return that file by its name."""
    source = PART_FILTER.format(parts=config.get("part_filter"))
    config["part_filter"] = "parts.py:part_filter"
    return {"parts.py": source.encode()}
