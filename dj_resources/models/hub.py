"""Which revision of a model or tokenizer a name stands for."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from dj_resources.errors import UserError

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def hub_file(name: str, filename: str, revision: str | None = None) -> Path:
    """A file of a repository on the model hub. A cached copy is used without asking the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, filename, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, filename, revision=revision))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f'"{name}" is no folder, and the model hub did not give its {filename}: {cause}') from error


def hub_revision(name: str, filename: str, revision: str | None = None) -> str:
    """The commit, which is the name of the cache's snapshot folder."""
    return hub_file(name, filename, revision).parent.name


def model_revision(source: str, revision: str | None = None) -> str:
    """Of a model on the hub, or in a folder that is named by its absolute path."""
    if not Path(source).is_absolute():
        return hub_revision(source, "config.json", revision)
    if not Path(source, "config.json").is_file():
        raise UserError(f"{source}: no config.json here. Name a folder written by save_pretrained.")
    return folder_digest(Path(source))


def folder_digest(folder: Path) -> str:
    """A hash of the files directly in a folder."""
    paths = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return _digest(tuple((path, path.stat().st_size, path.stat().st_ctime_ns) for path in paths))


@lru_cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    """The sensor asks at every tick, and weights are gigabytes."""
    digest = xxhash.xxh3_128()
    for path, _, _ in files:
        digest.update(f"{path.name}\0{path.stat().st_size}\0".encode())
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def tokenizer_of(source: str, revision: str | None = None) -> "Tokenizer":
    """Of a model on the hub, or at an absolute path. It loads no torch."""
    from tokenizers import Tokenizer

    path = Path(source) if Path(source).is_absolute() else hub_file(source, "tokenizer.json", revision)
    path = path / "tokenizer.json" if path.is_dir() else path
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{path} did not load as a tokenizer: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
