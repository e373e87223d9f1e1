"""Translates a whole Data-Juicer recipe into the data of a native one, and notes where each part came from.

"Native" means in the form of a dj-assets recipe. A place is the keys and list indexes that lead to a setting, and its
origin is the place in the Data-Juicer recipe that it was translated from.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from dj_assets.recipe.data_juicer import sources
from dj_assets.recipe.data_juicer.adapter import Operator, text_field_of
from dj_assets.recipe.data_juicer.layout import lay_out
from dj_assets.recipe.data_juicer.operators import translate_process
from dj_assets.recipe.data_juicer.stats import KEEPING_KEY, with_statistics
from dj_assets.recipe.data_juicer.validators import translate_validators
from dj_assets.settings import KeyPath, RecipeError, quoted, unknown_name_message
from dj_assets.values import as_boolean

TRANSLATED_KEYS = (
    *("project_name", "dataset_path", "dataset", "suffixes", "text_keys", "np", "validators"),
    *("image_key", "audio_key", "video_key", "image_special_token", "video_special_token", "eoc_special_token"),
    *("export_path", "export_shard_size", KEEPING_KEY, "process"),
)
IGNORED_KEYS = (
    "adaptive_batch_size audio_special_token auto_num auto_op_parallelism cache_compress checkpoint checkpoint_dir "
    "conflict_resolve_strategy data_probe_algo data_probe_ratio debug ds_cache_dir elastic_juicer_adaptive_batching "
    "elastic_juicer_profile_seed event_log_dir event_logging executor_type export_in_parallel export_original_dataset "
    "fusion_strategy image_bytes_key job_id load_jsonl_lenient mapper_fusion mapper_fusion_vram_limit "
    "min_common_dep_num_to_combine op_fusion op_list_to_mine op_list_to_trace open_insight_mining open_monitor "
    "open_tracer override_num_blocks partition partition_dir partition_size percentiles ray_address resume "
    "save_stats_in_one_file skip_op_error strict_preflight temp_dir trace_keys trace_num turbo use_cache "
    "use_checkpoint use_dag work_dir "
)
"""These say how Data-Juicer runs or reports, and change no row."""
UNSUPPORTED_KEYS = (
    "decrypt_after_reading",
    "encrypt_before_export",
    "export_extra_args",
    "export_type",
    "keep_hashes_in_res_ds",
)
"""These would change the output, and so are refused unless they are off."""
DEFAULT_EXPORT_PATH = "outputs/hello_world/hello_world.jsonl"
KINDS_NAMED = 3
USUAL_MEDIA_KEYS = {"images", "audios", "videos"}
"""A native source attaches the media under these keys without being asked."""


def is_data_juicer(data: Any) -> bool:
    """Return whether parsed YAML is a Data-Juicer recipe, and not a native one."""
    if not isinstance(data, dict) or "datasets" in data:
        return False
    return "process" in data or "dataset_path" in data


class Translation:
    """The translation of one recipe, which is made when this is created. `folder` is where the recipe's file lies."""

    def __init__(self, recipe: dict[str, Any], folder: Path) -> None:
        self.mistakes: list[RecipeError] = []
        """What cannot be translated. It is collected so that the user sees all of it at once."""
        self.origins: dict[KeyPath, KeyPath] = {("compute", "workers"): ("np",), ("output",): ("export_path",)}
        """Maps places in `data` to places in the Data-Juicer recipe, so that errors name what the user wrote."""
        self._recipe = {key: value for key, value in recipe.items() if value not in (None, "", [], {})}
        self._export_path = str(self._recipe.get("export_path", DEFAULT_EXPORT_PATH))

        self._check_keys()
        paths = sources.source_paths(self._recipe, folder)
        self.base = sources.choose_base(paths, folder)
        """The folder that the recipe's relative paths start at."""
        self._operators = self._translate_operators()
        self.notes = [RecipeError(each.warning, *each.origin) for each in self._operators if each.warning]
        """Warnings of results that will differ from Data-Juicer's, each with its place."""
        if not posixpath.splitext(self._export_path)[1]:
            self._export_path = f"{self._export_path.rstrip('/')}.jsonl"
            self.notes.append(RecipeError(f"this has no ending, so {self._export_path} is written.", "export_path"))
        self.data = self._native_recipe(sources.apply_suffixes(paths, self._recipe, self.base))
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

    def _translate_operators(self) -> list[Operator]:
        operators, mistakes = translate_process(self._recipe, self.base)
        self.mistakes += mistakes
        keeps_statistics = as_boolean(self._recipe.get(KEEPING_KEY, False))
        if keeps_statistics is None:
            self.mistakes.append(RecipeError("write true or false.", KEEPING_KEY))
        return with_statistics([*translate_validators(self._recipe), *operators], bool(keeps_statistics))

    def _native_recipe(self, paths: list[str]) -> dict[str, Any]:
        export_stem, _ = posixpath.splitext(self._export_path)
        native: dict[str, Any] = {"output": f"{export_stem}.dj-assets"}
        if "np" in self._recipe:
            native["compute"] = {"workers": self._recipe["np"]}
        if models := self._declare_models():
            native["models"] = models
        native["datasets"] = self._native_datasets(paths)
        return native

    def _declare_models(self) -> dict[str, Any]:
        """Give each operator's language model a name, and return the models by those."""
        models: dict[str, Any] = {}
        for operator in self._operators:
            if operator.model:
                name = f"model_{len(models) + 1}"
                models[name] = operator.model
                self.origins["models", name] = operator.origin
                operator.settings = {"model": name} | operator.settings
        return models

    def _native_datasets(self, paths: list[str]) -> dict[str, dict[str, Any]]:
        """Return the chain of datasets. The first reads the source, and the last is exported."""
        chain = lay_out(self._operators)
        names = self._dataset_names(len(chain))
        datasets: dict[str, dict[str, Any]] = {}
        rows_from: dict[str, Any] = {"source": self._native_source(names[0], paths)}
        for name, layout in zip(names, chain, strict=True):
            datasets[name] = rows_from | layout.settings
            for place, origin in layout.origins.items():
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
        self.origins["datasets", dataset, "source"] = (sources.source_key(self._recipe),)
        self.origins["datasets", dataset, "source", "path"] = (sources.source_key(self._recipe),)
        self.origins["datasets", dataset, "source", "text"] = ("text_keys",)
        source = self._native_files(paths)
        if any(operator.name == "turn_count" for operator in self._operators):
            source["chat"] = "prompts"
        else:
            source["text"] = text_field_of(self._recipe)
        media_keys = self._media_keys()
        if media_keys - USUAL_MEDIA_KEYS:
            source["media"] = sorted(media_keys)
        return source

    def _media_keys(self) -> set[str]:
        """Return one field for each kind of media, since a native rule judges all of a row's files of its kind."""
        key_by_kind: dict[str, str] = {}
        for operator in self._operators:
            for kind, key in operator.media_keys.items():
                first = key_by_kind.setdefault(kind, key)
                if key != first:
                    message = f'this reads "{key}", and an operator above it "{first}". Use one {kind}_key in a recipe.'
                    self.mistakes.append(RecipeError(message, *operator.origin))
        return set(key_by_kind.values())

    def _native_files(self, paths: list[str]) -> dict[str, Any]:
        if not sources.is_source_code(paths, self.base):
            return {"path": paths[0] if len(paths) == 1 else paths}
        key = sources.source_key(self._recipe)
        if data_path := next(filter(sources.is_data_file, paths), None):
            message = f'"{data_path}" has rows, and a file of source code is one document. Read them in two recipes.'
            self.mistakes.append(RecipeError(message, key))
        paths, left_out = sources.choose_text_files(paths, self.base)
        if left_out:
            kinds = quoted([kind for kind, _ in left_out.most_common(KINDS_NAMED)])
            note = f"only source code and plain text are read, which leaves out {left_out.total():,} of the files"
            self.notes.append(RecipeError(f"{note}, such as {kinds}.", key))
        return {"path": paths, "format": "text"}

    def _native_export(self, dataset: str) -> dict[str, Any]:
        self.origins["datasets", dataset, "export", "file"] = ("export_path",)
        self.origins["datasets", dataset, "export", "shard_size"] = ("export_shard_size",)
        export = {"file": self._export_path}
        shard_size = self._recipe.get("export_shard_size", "0")
        if shard_size != "0":
            export["shard_size"] = shard_size
        return export
