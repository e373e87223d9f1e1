"""Reads the description of a prepared dataset, whether a recipe published it or `energon prepare` wrote it.

A prepared dataset is one that the data loader Energon can open: a folder that has `.nv-meta`, or a JSON Lines file with
an `.idx` file beside it. Whatever is wrong with one is raised as a `RecipeError`, to which the caller adds the line of
the recipe.
"""

import json
import posixpath
import re
from dataclasses import dataclass
from typing import Any

import yaml

from dj_assets.energon.address import Address
from dj_assets.energon.meta_files import (
    CONFIG_FILE,
    INDEX_FILE,
    INDEX_UUID_FILE,
    INFO_FILE,
    META_FOLDER,
    OFFSET_BYTES,
    SPLIT_JSON_FILE,
    SPLIT_YAML_FILE,
    expand_braces,
)
from dj_assets.recipe.yaml_limits import YamlLimitError, load_yaml
from dj_assets.settings import RecipeError
from dj_resources.storage import Storage

CODE_SETTINGS = ("sample_loader", "part_filter")
"""The settings of `dataset.yaml` that may name a Python file, as `<file>` or `<file>:<function>`."""
CRUDE_SAMPLE_TYPE = "CrudeSample"
"""The type of samples that Energon leaves as dictionaries, for a function of the trainer's (a cooker) to convert."""
OLD_INFO_FILE = ".info.yaml"
MISSING_INDEX_ADVICE = (
    "If another recipe published it, set shards.index: true there, run that, and name the new version here."
    " Otherwise run `energon prepare` on it."
)


@dataclass(frozen=True)
class PreparedDataset:
    address: Address
    counts: dict[str, int]
    """Maps each shard's path from `address` to its count of samples. The index numbers the shards in this order."""
    splits: dict[str, list[str]]
    """The shards of each split."""
    excluded: frozenset[str]
    """The shards that the dataset itself excludes, and the samples, as `<shard>/<key>`."""
    config: dict[str, Any]
    """The content of `dataset.yaml`, which says how a sample is loaded."""
    code: dict[str, bytes]
    """The content of each Python file that `config` names, by the setting that names it."""
    uuid: str | None
    """The id of its index, or None if it has no index."""

    @property
    def has_index(self) -> bool:
        return self.uuid is not None

    @property
    def index_address(self) -> Address:
        return self.address / META_FOLDER / INDEX_FILE

    @property
    def is_jsonl(self) -> bool:
        return self.address.location.endswith(".jsonl")

    @property
    def sample_type(self) -> str:
        """A name for the type of its samples. Samples of two datasets can share a batch if this is the same."""
        class_name: str = (self.config.get("sample_type") or self.config).get("__class__", "")
        if class_name == "CrudeWebdataset":
            return CRUDE_SAMPLE_TYPE
        # An older `dataset.yaml` names a class of dataset, such as `TextWebdataset`, instead of a class of sample.
        class_name = re.sub("Webdataset$", "Sample", class_name)
        array_names = (self.config.get("subflavors") or {}).get("arrays")
        if class_name == "InterleavedSample" and array_names:
            return f"{class_name} of {', '.join(array_names)}"
        return class_name

    def shards(self, split: str) -> list[str] | None:
        """Return the shards of a split, or None if it has no such split.

        A JSON Lines file counts as one shard, which Energon reads whichever split it is asked for.
        """
        return list(self.counts) if self.is_jsonl else self.splits.get(split)


def read_prepared(
    address: Address, storage: Storage, split_config: str | None = None, dataset_config: Address | None = None
) -> PreparedDataset:
    """Read a prepared dataset.

    `split_config` names a file in its `.nv-meta` to use as the split file. `dataset_config` replaces `dataset.yaml`.
    """
    if address.location.endswith(".jsonl"):
        return _read_jsonl_dataset(address, storage)
    meta = address / META_FOLDER
    info = _read_info(address, storage)
    split_file = _read_split_file(meta, storage, split_config)
    config, code = read_config(dataset_config or meta / CONFIG_FILE, storage)

    try:
        counts = {str(shard): int(count) for shard, count in info["shard_counts"].items()}
        splits = {str(split): expand_braces(patterns or ()) for split, patterns in split_file["split_parts"].items()}
        excluded = frozenset(expand_braces(split_file.get("exclude") or ()))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise RecipeError(
            f"{meta.location} is not as `energon prepare` writes it ({error!r}). Prepare it again."
        ) from None
    for shards in splits.values():
        for shard in shards:
            if shard not in counts and shard not in excluded:
                raise RecipeError(
                    f'{meta.location} has "{shard}" in a split, and no count for it. Run `energon prepare` again.'
                )
    return PreparedDataset(address, counts, splits, excluded, config, code, _read_index_uuid(meta, storage))


def read_config(address: Address, storage: Storage) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Read a `dataset.yaml`. Return its settings, and the Python file that each of `CODE_SETTINGS` names, if any."""
    config = _read_mapping(address, storage)
    sample_type = config.get("sample_type") or config
    if not (isinstance(sample_type, dict) and isinstance(sample_type.get("__class__"), str)):
        example = "sample_type: {__module__: megatron.energon, __class__: TextSample}"
        raise RecipeError(f"{address.location} does not say what its samples are. Write it as {example}")
    if not isinstance(config.get("subflavors") or {}, dict):
        raise RecipeError(f"{address.location} has subflavors without names. Write them as {{name: value}}.")

    code = {}
    for setting in CODE_SETTINGS:
        value = config.get(setting)
        if isinstance(value, str):
            file_name = value.rsplit(":", 1)[0]
            code[setting] = _read_required(address / ".." / file_name, storage)
    return config, code


def _read_jsonl_dataset(address: Address, storage: Storage) -> PreparedDataset:
    name = posixpath.basename(address.location)
    offsets_size = (address / ".." / f"{name}.idx").size(storage)
    if not offsets_size or address.size(storage) is None:
        raise RecipeError(f"{address.location} is missing, or has no .idx. Run `energon prepare` on it.")
    samples = offsets_size // OFFSET_BYTES - 1  # The last offset is the end of the file.
    config = {"__class__": "CrudeWebdataset"}
    return PreparedDataset(address, {name: samples}, splits={}, excluded=frozenset(), config=config, code={}, uuid=None)


def _read_info(dataset: Address, storage: Storage) -> dict[str, Any]:
    address = _first_existing(storage, dataset / META_FOLDER / INFO_FILE, dataset / META_FOLDER / OLD_INFO_FILE)
    if address is None:
        folder = (dataset / ".").location
        raise RecipeError(
            f"{folder} is no Energon dataset, having no {META_FOLDER}/{INFO_FILE}. Run `energon prepare` on it."
        )
    return _read_mapping(address, storage)


def _read_split_file(meta: Address, storage: Storage, name: str | None) -> dict[str, Any]:
    if name:
        return _read_mapping(meta / name, storage)
    address = _first_existing(storage, meta / SPLIT_YAML_FILE, meta / SPLIT_JSON_FILE)
    return _read_mapping(address or meta / SPLIT_YAML_FILE, storage)


def _read_index_uuid(meta: Address, storage: Storage) -> str | None:
    if (meta / INDEX_FILE).size(storage) is None:
        return None
    content = (meta / INDEX_UUID_FILE).read(storage) or b""
    return content.decode()


def _first_existing(storage: Storage, *candidates: Address) -> Address | None:
    return next((address for address in candidates if address.size(storage) is not None), None)


def _read_required(address: Address, storage: Storage) -> bytes:
    content = address.read(storage)
    if content is None:
        raise RecipeError(f"{address.location} is missing. Check the name, or put it back.")
    return content


def _read_mapping(address: Address, storage: Storage) -> dict[str, Any]:
    """Read a JSON or YAML file that holds a mapping."""
    content = _read_required(address, storage)
    try:
        document = json.loads(content) if address.location.endswith(".json") else load_yaml(content)
    except YamlLimitError as error:
        raise RecipeError(f"{address.location}:{error.line}: {error}") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause_on_one_line = " ".join(str(error).split())
        raise RecipeError(f"{address.location} cannot be read: {cause_on_one_line}") from None
    if not isinstance(document, dict):
        raise RecipeError(f"{address.location} has no settings in it. Restore it.")
    return document
