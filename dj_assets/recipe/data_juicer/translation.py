"""Translates a whole Data-Juicer recipe into the data of a native one, and notes where each part came from.

Data-Juicer runs its operators in the order written. A native dataset runs `qa`, then `filter`, then `dedup`. So an
operator that comes out of that order starts another dataset, which takes its rows `from` the one before.

"Native" means in the form of a dj-assets recipe. A place is the keys and list indexes that lead to a setting, and its
origin is the place in the Data-Juicer recipe that it was translated from.
"""

import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dj_assets.recipe.data_juicer.operators import Operator, translate_operator
from dj_assets.settings import KeyPath, RecipeError, unknown_name_message
from dj_assets.values import as_list

TRANSLATED_KEYS = (
    *("project_name", "dataset_path", "dataset", "suffixes", "text_keys", "np"),
    *("export_path", "export_shard_size", "process"),
)
IGNORED_KEYS = (
    "adaptive_batch_size audio_key audio_special_token auto_num auto_op_parallelism cache_compress checkpoint "
    "checkpoint_dir conflict_resolve_strategy data_probe_algo data_probe_ratio debug ds_cache_dir "
    "elastic_juicer_adaptive_batching elastic_juicer_profile_seed eoc_special_token event_log_dir event_logging "
    "executor_type export_in_parallel export_original_dataset fusion_strategy image_bytes_key image_key "
    "image_special_token job_id load_jsonl_lenient mapper_fusion mapper_fusion_vram_limit "
    "min_common_dep_num_to_combine "
    "op_fusion op_list_to_mine op_list_to_trace open_insight_mining open_monitor open_tracer override_num_blocks "
    "partition partition_dir partition_size percentiles ray_address resume save_stats_in_one_file skip_op_error "
    "strict_preflight temp_dir trace_keys trace_num turbo use_cache use_checkpoint use_dag video_key "
    "video_special_token work_dir"
)
"""These say how Data-Juicer runs or reports, and change no row of text."""
UNSUPPORTED_KEYS = (
    *("decrypt_after_reading", "encrypt_before_export", "export_extra_args", "export_type"),
    *("keep_hashes_in_res_ds", "keep_stats_in_res_ds"),
)
"""These would change the output, and so are refused unless they are off."""
STAGES_THAT_MAY_NOT_PRECEDE = {"qa": ("qa", "filter", "dedup"), "filter": ("dedup",), "dedup": ("dedup",)}
"""Maps an operator's stage to the stages that, if the current dataset has one, make the operator start a new
dataset."""
DEFAULT_EXPORT_PATH = "outputs/hello_world/hello_world.jsonl"


def is_data_juicer(data: Any) -> bool:
    """Return whether parsed YAML is a Data-Juicer recipe, and not a native one."""
    if not isinstance(data, dict) or "datasets" in data:
        return False
    return "process" in data or "dataset_path" in data


@dataclass
class _Stages:
    """The `qa`, `filter` and `dedup` of one native dataset."""

    settings: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """Maps places in the dataset to places in the Data-Juicer recipe."""


class Translation:
    """The translation of one recipe, which is made when this is created. `folder` is where the recipe's file lies."""

    def __init__(self, recipe: dict[str, Any], folder: Path) -> None:
        self.mistakes: list[RecipeError] = []
        """What cannot be translated. It is collected so that the user sees all of it at once."""
        self.notes: list[RecipeError] = []
        """Warnings of results that will differ from Data-Juicer's, each with its place."""
        self.origins: dict[KeyPath, KeyPath] = {("compute", "workers"): ("np",), ("output",): ("export_path",)}
        """Maps places in `data` to places in the Data-Juicer recipe, so that errors name what the user wrote."""
        self._recipe = {key: value for key, value in recipe.items() if value not in (None, "", [], {})}
        self._models: dict[str, Any] = {}
        self._source_key = "dataset" if "dataset" in self._recipe else "dataset_path"
        self._export_path = str(self._recipe.get("export_path", DEFAULT_EXPORT_PATH))
        text_keys = as_list(self._recipe.get("text_keys", "text"))
        self._text_field = text_keys[0] if isinstance(text_keys, list) else text_keys

        self._check_keys()
        paths = self._source_paths(folder)
        self.base = _choose_base(paths, folder)
        """The folder that the recipe's relative paths start at."""
        self.data = self._native_recipe(self._apply_suffixes(paths))
        """The native recipe, as plain data."""

    def _check_keys(self) -> None:
        for key, value in self._recipe.items():
            if key in UNSUPPORTED_KEYS:
                is_off = str(value).lower() == "false"
                repeats_suffix = key == "export_type" and str(self._recipe.get("export_path")).endswith(f".{value}")
                if not is_off and not repeats_suffix:
                    self.mistakes.append(RecipeError("dj-assets lacks this setting of Data-Juicer's. Remove it.", key))
            elif key not in TRANSLATED_KEYS and key not in IGNORED_KEYS.split():
                message = unknown_name_message("setting that dj-assets takes", key, TRANSLATED_KEYS)
                self.mistakes.append(RecipeError(message, key))

    def _source_paths(self, folder: Path) -> list[str]:
        dataset_path = self._recipe.get("dataset_path")
        dataset = self._recipe.get("dataset")
        if dataset is None and isinstance(dataset_path, str):
            return _split_dataset_path(dataset_path, folder)
        if dataset_path is None and _has_only_local_configs(dataset):
            return [config["path"] for config in self._recipe["dataset"]["configs"]]
        raise RecipeError(
            "name the files in dataset_path, or in dataset.configs with only type: local and path.", self._source_key
        )

    def _apply_suffixes(self, paths: list[str]) -> list[str]:
        """Return the paths with each folder replaced by a glob for each of the recipe's `suffixes`."""
        globs = [f"**/*.{str(suffix).lstrip('.')}" for suffix in as_list(self._recipe.get("suffixes", []))]
        has_files: dict[str, bool] = {}
        for path in paths:
            if globs and (self.base / path).is_dir():
                for glob in globs:
                    has_files[f"{path.rstrip('/')}/{glob}"] = any((self.base / path).glob(glob))
            else:
                has_files[path] = True
        # A suffix that no file has is no mistake, unless that goes for them all.
        return [path for path in has_files if has_files[path]] or list(has_files)

    def _native_recipe(self, paths: list[str]) -> dict[str, Any]:
        datasets = self._native_datasets(paths)
        export_stem, _ = posixpath.splitext(self._export_path)
        native: dict[str, Any] = {"output": f"{export_stem}.dj-assets"}
        if "np" in self._recipe:
            native["compute"] = {"workers": self._recipe["np"]}
        if self._models:
            native["models"] = self._models
        native["datasets"] = datasets
        return native

    def _native_datasets(self, paths: list[str]) -> dict[str, dict[str, Any]]:
        """Return the chain of datasets. The first reads the source, and the last is exported."""
        chain = self._translate_process()
        names = self._dataset_names(len(chain))
        datasets: dict[str, dict[str, Any]] = {}
        rows_from: dict[str, Any] = {"source": self._native_source(names[0], paths)}
        for name, stages in zip(names, chain, strict=True):
            datasets[name] = rows_from | stages.settings
            for place, origin in stages.origins.items():
                self.origins["datasets", name, *place] = origin
            rows_from = {"from": name}
        datasets[names[-1]]["export"] = self._native_export(names[-1])
        return datasets

    def _dataset_names(self, count: int) -> list[str]:
        """Return the project's name for the last dataset, and that name with a number for each one before it."""
        project_name = str(self._recipe.get("project_name", ""))
        name = re.sub(r"[^A-Za-z0-9]+", "_", project_name).strip("_") or "data"
        return [f"{name}_{number}" for number in range(1, count)] + [name]

    def _native_source(self, dataset: str, paths: list[str]) -> dict[str, Any]:
        self.origins["datasets", dataset, "source"] = (self._source_key,)
        self.origins["datasets", dataset, "source", "path"] = (self._source_key,)
        self.origins["datasets", dataset, "source", "text"] = ("text_keys",)
        return {"path": paths[0] if len(paths) == 1 else paths, "text": self._text_field}

    def _native_export(self, dataset: str) -> dict[str, Any]:
        self.origins["datasets", dataset, "export", "file"] = ("export_path",)
        self.origins["datasets", dataset, "export", "shard_size"] = ("export_shard_size",)
        export = {"file": self._export_path}
        shard_size = self._recipe.get("export_shard_size", "0")
        if shard_size != "0":
            export["shard_size"] = shard_size
        return export

    def _translate_process(self) -> list[_Stages]:
        """Return the stages of each dataset in the chain, of which there is at least one."""
        chain = [_Stages()]
        process = self._recipe.get("process", [])
        items = process if isinstance(process, list) else [None]  # It is then reported as one malformed item.
        for index, item in enumerate(items):
            origin: KeyPath = ("process", index)
            try:
                name, settings = _parse_process_item(item)
                origin = (*origin, name)
                operator = translate_operator(name, settings, self._text_field)
            except RecipeError as mistake:
                self.mistakes.append(RecipeError(str(mistake), *origin, *mistake.at))
                continue
            if any(stage in chain[-1].settings for stage in STAGES_THAT_MAY_NOT_PRECEDE[operator.stage]):
                chain.append(_Stages())
            self._add_operator(chain[-1], operator, origin)
        return chain

    def _add_operator(self, stages: _Stages, operator: Operator, origin: KeyPath) -> None:
        native = {operator.name: operator.settings} if operator.settings else operator.name
        place: KeyPath
        if operator.stage == "qa":
            model_name = f"model_{len(self._models) + 1}"
            self._models[model_name] = operator.model
            self.origins["models", model_name] = origin
            stages.settings["qa"] = {"model": model_name} | operator.settings
            place = ("qa",)
        elif operator.stage == "dedup":
            stages.settings["dedup"] = native
            place = ("dedup", operator.name)
        else:
            rules = stages.settings.setdefault("filter", [])
            place = ("filter", len(rules), operator.name)
            rules.append(native)
        stages.origins[place] = origin
        for native_key, original_key in operator.original_keys.items():
            stages.origins[*place, native_key] = (*origin, original_key)
        if operator.warning:
            self.notes.append(RecipeError(operator.warning, *origin))


def _parse_process_item(item: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the settings of an operator, which is written `name` or `name: {settings}`."""
    if isinstance(item, str):
        return item, {}
    if isinstance(item, dict) and len(item) == 1:
        [(name, settings)] = item.items()
        if not settings or isinstance(settings, dict):
            return name, settings or {}
    raise RecipeError("write one operator to an item, with its settings inside it: - words_num_filter: {min_num: 9}")


def _split_dataset_path(dataset_path: str, folder: Path) -> list[str]:
    """Return the paths in `dataset_path`, which Data-Juicer splits as a shell would."""
    exists = os.path.exists(dataset_path) or (folder / dataset_path).exists()
    has_unpaired_quote = dataset_path.count("'") % 2 == 1 or dataset_path.count('"') % 2 == 1
    if exists or has_unpaired_quote or "\\" in dataset_path:
        return [dataset_path]
    paths = shlex.split(dataset_path)
    if len(paths) > 1 and any(re.fullmatch(r"[\d.]+", path) for path in paths):
        raise RecipeError("dj-assets reads every row. Remove the weights; a blend can weigh them.", "dataset_path")
    return paths


def _has_only_local_configs(dataset: Any) -> bool:
    """Return whether `dataset` is `{configs: [{type: local, path: ...}, ...]}`, with nothing else in it."""
    if not isinstance(dataset, dict) or dataset.keys() != {"configs"} or not isinstance(dataset["configs"], list):
        return False
    return all(map(_is_local_config, dataset["configs"]))


def _is_local_config(config: Any) -> bool:
    if not isinstance(config, dict) or config.keys() != {"type", "path"}:
        return False
    return config["type"] == "local" and isinstance(config["path"], str)


def _choose_base(paths: list[str], folder: Path) -> Path:
    """Return the working directory, where Data-Juicer's paths start, unless the sources are only beside the recipe.

    That exception is for Dagster's processes, which may have another working directory.
    """
    is_beside_recipe = any((folder / path).exists() for path in paths)
    is_in_working_directory = any(map(os.path.exists, paths))
    return folder if is_beside_recipe and not is_in_working_directory else Path.cwd()
