"""A whole Data-Juicer recipe as the data of a native one, with where each part came from."""

import os
import posixpath
import re
import shlex
from pathlib import Path
from typing import Any

from dj_assets.recipe.data_juicer.operators import translate
from dj_assets.settings import Mistake, Place, unknown_name_message
from dj_assets.values import listed

HONOURED = (
    *("project_name", "dataset_path", "dataset", "suffixes", "text_keys", "np"),
    *("export_path", "export_shard_size", "process"),
)
HARMLESS = (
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
"""They say how Data-Juicer runs or reports, and change no row of text."""
ONLY_UNSET = (
    *("decrypt_after_reading", "encrypt_before_export", "export_extra_args", "export_type"),
    *("keep_hashes_in_res_ds", "keep_stats_in_res_ds"),
)
MUST_NOT_PRECEDE = {"qa": ("qa", "filter", "dedup"), "filter": ("dedup",), "dedup": ("dedup",)}
"""A dataset's stages have one order, so an operator that comes out of it starts another dataset."""


def is_data_juicer(data: Any) -> bool:
    return isinstance(data, dict) and "datasets" not in data and not data.keys().isdisjoint({"process", "dataset_path"})


class Translation:
    def __init__(self, theirs: dict[str, Any], folder: Path) -> None:
        self.mistakes: list[Mistake] = []
        self.notes: list[Mistake] = []
        self.origins: dict[Place, Place] = {("compute", "workers"): ("np",), ("output",): ("export_path",)}
        self._theirs = {key: value for key, value in theirs.items() if value not in (None, "", [], {})}
        self._check_keys()
        paths, texts = self._paths(folder), listed(self._theirs.get("text_keys", "text"))
        # Data-Juicer's paths start at the working directory. Dagster's processes may have another.
        is_here = not any((folder / path).exists() for path in paths) or any(map(os.path.exists, paths))
        self.base = Path.cwd() if is_here else folder
        self._text = texts[0] if isinstance(texts, list) else texts
        self._models: dict[str, Any] = {}
        paths, parts = self._with_suffixes(paths), self._parts()
        name = re.sub(r"[^A-Za-z0-9]+", "_", str(self._theirs.get("project_name", ""))).strip("_") or "data"
        names = [*(f"{name}_{number}" for number in range(1, len(parts))), name]
        datasets: dict[str, dict[str, Any]] = {}
        for index, (own, (stages, origins)) in enumerate(zip(names, parts, strict=True)):
            source = {"path": paths[0] if len(paths) == 1 else paths, "text": self._text}
            datasets[own] = ({"from": names[index - 1]} if index else {"source": source}) | stages
            self.origins |= {("datasets", own, *ours): origin for ours, origin in origins.items()}
        export = str(self._theirs.get("export_path", "outputs/hello_world/hello_world.jsonl"))
        size = self._theirs.get("export_shard_size", "0")
        datasets[name]["export"] = {"file": export} | ({} if size == "0" else {"shard_size": size})
        self.origins |= {
            ("datasets", names[0], "source"): ("dataset" if "dataset" in self._theirs else "dataset_path",),
            ("datasets", names[0], "source", "path"): ("dataset" if "dataset" in self._theirs else "dataset_path",),
            ("datasets", names[0], "source", "text"): ("text_keys",),
            ("datasets", name, "export", "file"): ("export_path",),
            ("datasets", name, "export", "shard_size"): ("export_shard_size",),
        }
        models = {"models": self._models} if self._models else {}
        compute = {"compute": {"workers": self._theirs["np"]}} if "np" in self._theirs else {}
        self.data = {"output": f"{posixpath.splitext(export)[0]}.dj-assets", **compute, **models, "datasets": datasets}

    def _check_keys(self) -> None:
        for key, value in self._theirs.items():
            if key in ONLY_UNSET:
                repeats_suffix = key == "export_type" and str(self._theirs.get("export_path")).endswith(f".{value}")
                if str(value).lower() != "false" and not repeats_suffix:
                    self.mistakes.append(Mistake("dj-assets lacks this setting of Data-Juicer's. Remove it.", key))
            elif key not in (*HONOURED, *HARMLESS.split()):
                self.mistakes.append(Mistake(unknown_name_message("setting that dj-assets takes", key, HONOURED), key))

    def _paths(self, folder: Path) -> list[str]:
        given = self._theirs.get("dataset_path")
        if isinstance(given, str) and "dataset" not in self._theirs:
            is_one = os.path.exists(given) or (folder / given).exists() or given.count("'") % 2 or given.count('"') % 2
            paths = [given] if is_one or "\\" in given else shlex.split(given)
            if len(paths) > 1 and any(re.fullmatch(r"[\d.]+", path) for path in paths):
                raise Mistake("dj-assets reads every row. Remove the weights; a blend can weigh them.", "dataset_path")
            return paths
        match self._theirs.get("dataset"):
            case {"configs": [*configs], **others} if not others and given is None and all(map(_is_local, configs)):
                return [config["path"] for config in configs]
        place = "dataset" if "dataset" in self._theirs else "dataset_path"
        raise Mistake("name the files in dataset_path, or in dataset.configs with only type: local and path.", place)

    def _with_suffixes(self, paths: list[str]) -> list[str]:
        endings = [f"/**/*.{str(suffix).lstrip('.')}" for suffix in listed(self._theirs.get("suffixes", []))] or [""]
        is_folder = {path: (self.base / path).is_dir() for path in paths}
        found = [(path, ending if is_folder[path] else "") for path in paths for ending in endings]
        # A suffix that no file has is no mistake, unless that goes for them all.
        present = [(path, end) for path, end in found if not end or any((self.base / path).glob(end[1:]))] or found
        return list(dict.fromkeys(path.rstrip("/") + ending if ending else path for path, ending in present))

    def _parts(self) -> list[tuple[dict[str, Any], dict[Place, Place]]]:
        """Each dataset's stages, with where they were written."""
        parts: list[tuple[dict[str, Any], dict[Place, Place]]] = [({}, {})]
        process = self._theirs.get("process", [])
        for index, entry in enumerate(process if isinstance(process, list) else [None]):
            entry = {entry: None} if isinstance(entry, str) else entry
            if not isinstance(entry, dict) or len(entry) != 1 or not isinstance(next(iter(entry.values())) or {}, dict):
                message = "write one operator to an item, with its settings inside it: - words_num_filter: {min_num: 9}"
                self.mistakes.append(Mistake(message, "process", index))
                continue
            [(name, settings)] = entry.items()
            theirs = ("process", index, name)
            try:
                operator = translate(name, settings or {}, self._text)
            except Mistake as mistake:
                self.mistakes.append(Mistake(str(mistake), *theirs, *mistake.at))
                continue
            if any(stage in parts[-1][0] for stage in MUST_NOT_PRECEDE[operator.stage]):
                parts.append(({}, {}))
            stages, origins = parts[-1]
            native = {operator.name: operator.settings} if operator.settings else operator.name
            ours: Place
            if operator.stage == "qa":
                model = f"model_{len(self._models) + 1}"
                self._models[model], self.origins["models", model] = operator.model, theirs
                stages["qa"], ours = {"model": model} | operator.settings, ("qa",)
            elif operator.stage == "dedup":
                stages["dedup"], ours = native, ("dedup", operator.name)
            else:
                stages.setdefault("filter", []).append(native)
                ours = ("filter", len(stages["filter"]) - 1, operator.name)
            origins |= {ours: theirs} | {(*ours, new): (*theirs, old) for new, old in operator.origins.items()}
            self.notes += [Mistake(operator.note, *theirs)] if operator.note else []
        return parts


def _is_local(config: Any) -> bool:
    return (
        isinstance(config, dict)
        and isinstance(config.get("path"), str)
        and config == {"type": "local", "path": config["path"]}
    )
