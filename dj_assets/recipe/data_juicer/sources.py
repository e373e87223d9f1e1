"""Finds the files that a Data-Juicer recipe reads, and the folder that its relative paths start at."""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from dj_assets.settings import RecipeError
from dj_assets.values import as_list

SOURCE_CODE_SUFFIXES = (
    ".asm .bash .bat .c .c++ .cc .cmake .cmd .command .cpp .cs .css .dockerfile .f .f03 .f08 .f77 .f90 .f95 .for .fpp "
    ".go .h .h++ .hh .hpp .hs .java .jl .js .lua .m .perl .php .php3 .php4 .php5 .phps .phpt .pl .pm .pod .ps1 .psd1 "
    ".psm1 .py .rb .rs .scala .sh .smali .sql .tex .ts .tsx .vb .xml .zsh"
)
"""Data-Juicer reads such a file as one document. A native source does so only with `format: text`."""
OTHER_TEXT_KINDS = (".html", ".markdown", ".md", ".rst", ".txt", "dockerfile", "makefile")
"""The other files that it reads from a folder of those."""
DATA_SUFFIXES = (".arrow", ".csv", ".gz", ".json", ".jsonl", ".parquet", ".tar", ".tsv", ".zst")
FILES_SAMPLED = 1000
CONFIG_ADVICE = "name the files in dataset_path, or in dataset.configs: by a local path, or on huggingface or s3."


def source_key(recipe: Mapping[str, Any]) -> str:
    return "dataset" if "dataset" in recipe else "dataset_path"


def source_paths(recipe: Mapping[str, Any], folder: Path) -> list[str]:
    dataset_path = recipe.get("dataset_path")
    dataset = recipe.get("dataset")
    if dataset is None and isinstance(dataset_path, str):
        return _split_dataset_path(dataset_path, folder)
    has_only_configs = isinstance(dataset, dict) and dataset.keys() == {"configs"}
    if dataset_path is None and has_only_configs and isinstance(recipe["dataset"]["configs"], list):
        return [_config_path(config, index) for index, config in enumerate(recipe["dataset"]["configs"])]
    raise RecipeError(CONFIG_ADVICE, source_key(recipe))


def _split_dataset_path(dataset_path: str, folder: Path) -> list[str]:
    """Return the paths in `dataset_path`, which Data-Juicer splits as a shell would."""
    exists = os.path.exists(dataset_path) or (folder / dataset_path).exists()
    if exists or "\\" in dataset_path:
        return [dataset_path]
    try:
        paths = shlex.split(dataset_path)
    except ValueError:  # A quote that is never closed is part of a name.
        return [dataset_path]
    if len(paths) > 1 and any(re.fullmatch(r"[\d.]+", path) for path in paths):
        raise RecipeError("dj-assets reads every row. Remove the weights; a blend can weigh them.", "dataset_path")
    return paths


def _config_path(config: Any, index: int) -> str:
    match config:
        case {"type": "local", "path": str(path), **others} if not others:
            return path
        case {"type": "remote", "source": "s3", "path": str(path), **others} if not others:
            return path
        case {"type": "remote", "source": "huggingface", "path": str(path), **others} if others.keys() <= {
            "name",
            "split",
        }:
            # The hub keeps every public dataset as Parquet files in this branch, in one layout whatever its own is.
            split_folder = f"{others.get('name', 'default')}/{others.get('split', 'train')}"
            return f"hf://datasets/{path}@refs/convert/parquet/{split_folder}/*.parquet"
    raise RecipeError(CONFIG_ADVICE, "dataset", "configs", index)


def choose_base(paths: list[str], folder: Path) -> Path:
    """Return the working directory, where Data-Juicer's paths start, unless the sources are only beside the recipe.

    That exception is for Dagster's processes, which may have another working directory.
    """
    is_beside_recipe = any((folder / path).exists() for path in paths)
    is_in_working_directory = any(map(os.path.exists, paths))
    return folder if is_beside_recipe and not is_in_working_directory else Path.cwd()


def apply_suffixes(paths: list[str], recipe: Mapping[str, Any], base: Path) -> list[str]:
    """Return the paths with each folder replaced by a glob for each of the recipe's `suffixes`."""
    patterns = [f"**/*.{str(suffix).lstrip('.')}" for suffix in as_list(recipe.get("suffixes", []))]
    has_files: dict[str, bool] = {}
    for path in paths:
        if patterns and (base / path).is_dir():
            for pattern in patterns:
                has_files[f"{path.rstrip('/')}/{pattern}"] = any((base / path).glob(pattern))
        else:
            has_files[path] = True
    # A suffix that no file has is no mistake, unless that goes for them all.
    return [path for path in has_files if has_files[path]] or list(has_files)


def is_source_code(paths: list[str], base: Path) -> bool:
    """Return whether a path names programs or LaTeX, or the folders' first files have more bytes of those than data."""
    if any(_is_code_file(path) and not os.path.isdir(base / path) for path in paths):
        return True
    files = [file for path in paths for file in islice(_files_below(base / path), FILES_SAMPLED)]
    files = list(filter(os.path.isfile, files))  # A link may lead nowhere.
    code_bytes = sum(map(os.path.getsize, filter(_is_code_file, files)))
    return code_bytes > sum(map(os.path.getsize, filter(is_data_file, files)))


def _is_code_file(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in SOURCE_CODE_SUFFIXES.split()


def is_data_file(path: str) -> bool:
    return path.lower().endswith(DATA_SUFFIXES)


def choose_text_files(paths: list[str], base: Path) -> tuple[list[str], Counter[str]]:
    """Replace each folder by a glob for each kind of text file in it. Also count the files left out, by kind."""
    text_kinds = {*SOURCE_CODE_SUFFIXES.split(), *OTHER_TEXT_KINDS}
    chosen = []
    left_out: Counter[str] = Counter()
    for path in paths:
        counts = Counter(os.path.splitext(file)[1] or os.path.basename(file) for file in _files_below(base / path))
        kinds = sorted(kind for kind in counts if kind.lower() in text_kinds)
        left_out.update({kind: count for kind, count in counts.items() if kind not in kinds})
        folder = glob.escape(path.rstrip("/"))
        chosen += [f"{folder}/**/*{kind}" if kind.startswith(".") else f"{folder}/**/{kind}" for kind in kinds]
        if not counts:
            chosen.append(path)
    return chosen, left_out


def _files_below(folder: Path) -> Iterator[str]:
    """Yield the paths of the files in a folder and below it, in a fixed order. A file or a glob has none."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))
