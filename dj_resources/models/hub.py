"""Finds the files and the exact revision of a model or tokenizer, without loading torch.

A `source` is either an absolute path on this machine or the name of a repository on the Hugging Face hub.
"""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from dj_resources.errors import UserError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

READ_BYTES = 1 << 20


def hub_file(name: str, filename: str, revision: str | None = None) -> Path:
    """Return the local path of a file from a repository on the hub. The network is used only if it is not cached."""
    if revision is None and (cached_path := _cached_file_of_main(name, filename)):
        return cached_path

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        wanted = filename if revision is None else f'{filename} at the revision "{revision}"'
        raise UserError(f'"{name}" is no folder, and the model hub did not give its {wanted}: {cause}') from error


def _cached_file_of_main(name: str, filename: str) -> Path | None:
    """Look in the hub's cache, by its documented layout. Importing the hub's client takes a fifth of a second."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    branch = repository / "refs" / "main"
    if not os.path.isfile(branch):
        return None
    path = repository / "snapshots" / branch.read_text() / filename
    return path if path.is_file() else None


def model_revision(source: str, revision: str | None = None) -> str:
    """Return a string that changes when the model does: its commit on the hub, or a hash of its folder's files."""
    if not Path(source).is_absolute():
        # The hub's cache keeps each file in a folder that is named after the commit.
        return hub_file(source, "config.json", revision).parent.name
    if not Path(source, "config.json").is_file():
        raise UserError(f"{source}: no config.json here. Name a folder written by save_pretrained.")
    return _hash_folder(Path(source))


def model_type(source: str, revision: str | None = None) -> str | None:
    """Return transformers' name for the model's architecture, such as `llama`."""
    path = Path(source, "config.json") if Path(source).is_absolute() else hub_file(source, "config.json", revision)
    name: str | None = json.loads(path.read_bytes()).get("model_type")
    return name


def tokenizer_file(source: str, revision: str | None = None) -> Path:
    """Return the local path of a `tokenizer.json`. A path may name the file or its folder."""
    path = Path(source)
    if not path.is_absolute():
        return hub_file(source, "tokenizer.json", revision)
    return path / "tokenizer.json" if path.is_dir() else path


def load_tokenizer(source: str, revision: str | None = None) -> "Tokenizer":
    """Load a `tokenizer.json` with truncation and padding turned off."""
    from tokenizers import Tokenizer

    path = tokenizer_file(source, revision)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{path} did not load as a tokenizer: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class _FileVersion(NamedTuple):
    """A path, with the metadata that changes when the file is written."""

    path: Path
    size: int
    ctime_ns: int


def _hash_folder(folder: Path) -> str:
    """Hash the names and contents of the files directly in a folder, apart from hidden ones."""
    files = []
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith("."):
            status = path.stat()
            files.append(_FileVersion(path, status.st_size, status.st_ctime_ns))
    return _hash_files(tuple(files))


@lru_cache  # A process that watches for changes asks for the hash again and again, and weights take gigabytes.
def _hash_files(files: tuple[_FileVersion, ...]) -> str:
    digest = xxhash.xxh3_128()
    for file in files:
        digest.update(f"{file.path.name}\0{file.size}\0".encode())
        with file.path.open("rb") as stream:
            while block := stream.read(READ_BYTES):
                digest.update(block)
    return digest.hexdigest()
