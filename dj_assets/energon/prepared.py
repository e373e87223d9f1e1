"""A dataset as Energon has prepared it, ours or anyone's, read without importing Energon."""

import json
import posixpath
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import yaml

from dj_assets.settings import Mistake
from dj_resources.storage import Folder, Storage, is_url

META = ".nv-meta"
CODE_SETTINGS = ("sample_loader", "part_filter")
CRUDE = "CrudeSample"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Address(NamedTuple):
    location: str
    """An absolute path, or a URL."""
    is_relative: bool
    """Whether it moves with the output, and so is published as a relative path."""

    def __truediv__(self, path: str) -> "Address":
        if is_url(path) or path.startswith("/"):
            return Address(path.removeprefix("file://"), False)
        scheme, mark, rest = self.location.rpartition("://")
        return self._replace(location=scheme + mark + posixpath.normpath(posixpath.join(rest, path)))

    def seen_from(self, folder: "Address") -> str:
        """As Energon is to be given it. It knows a bucket without a profile as `msc://_s3-bucket`."""
        if self.is_relative:
            return posixpath.relpath(f"/{self.location}".replace("//", "/"), f"/{folder.location}".replace("//", "/"))
        return re.sub(r"^(s3|gs)://", r"msc://_\1-", self.location.replace("gcs://", "gs://", 1))

    def _split(self, storage: Storage) -> tuple[Folder, str]:
        parent, name = posixpath.split(self.location)
        return storage.folder(parent), name

    def size(self, storage: Storage) -> int | None:
        folder, name = self._split(storage)
        return folder.size(name)

    def read(self, storage: Storage) -> bytes | None:
        folder, name = self._split(storage)
        return None if folder.size(name) is None else folder.read(name)

    def open(self, storage: Storage) -> BinaryIO:
        folder, name = self._split(storage)
        return folder.open(name)

    def download(self, storage: Storage, path: Path) -> Path:
        with self.open(storage) as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 22)
        return path


@dataclass(frozen=True)
class PreparedDataset:
    address: Address
    counts: dict[str, int]
    """Each shard's samples, in the order in which the index numbers the shards."""
    splits: dict[str, list[str]]
    excluded: frozenset[str]
    """Shards, and samples as `<shard>/<key>`."""
    config: dict[str, Any]
    code: dict[str, bytes]
    """The Python file that each setting of `config` names."""
    uuid: str | None
    """None if it has no index."""

    @property
    def is_jsonl(self) -> bool:
        return self.address.location.endswith(".jsonl")

    @property
    def sample_type(self) -> str:
        """The same for datasets whose samples can share a batch."""
        name = (self.config.get("sample_type") or self.config).get("__class__", "")
        if name == "CrudeWebdataset":
            return CRUDE
        arrays = (self.config.get("subflavors") or {}).get("arrays")
        name = re.sub("Webdataset$", "Sample", name)
        return f"{name} of {', '.join(arrays)}" if name == "InterleavedSample" and arrays else name

    def shards(self, split: str) -> list[str] | None:
        """Energon gives a JSON Lines file whole, whichever split is asked for."""
        return list(self.counts) if self.is_jsonl else self.splits.get(split)


def read_prepared(
    address: Address, storage: Storage, split_config: str | None = None, dataset_config: Address | None = None
) -> PreparedDataset:
    """What is wrong with it is raised as a `Mistake`, for the caller to place."""
    if address.location.endswith(".jsonl"):
        return _jsonl(address, storage)
    meta = address / META
    info = _document(storage, meta / ".info.json", meta / ".info.yaml")
    listed = _document(
        storage, *(meta / name for name in ([split_config] if split_config else ["split.yaml", "split.json"]))
    )
    config, code = read_config(dataset_config or meta / "dataset.yaml", storage)
    try:
        counts = {str(name): int(count) for name, count in info["shard_counts"].items()}
        splits = {
            str(split): [shard for pattern in patterns or () for shard in expand(pattern)]
            for split, patterns in listed["split_parts"].items()
        }
        excluded = frozenset(name for pattern in listed.get("exclude") or () for name in expand(pattern))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Mistake(f"{meta.location} is not as `energon prepare` writes it ({error!r}). Prepare it again.") from None
    for shard in (
        shard for shards in splits.values() for shard in shards if shard not in counts and shard not in excluded
    ):
        raise Mistake(f'{meta.location} has "{shard}" in a split, and no count for it. Run `energon prepare` again.')
    has_index = (meta / "index.sqlite").size(storage) is not None
    uuid = ((meta / "index.uuid").read(storage) or b"").decode() if has_index else None
    return PreparedDataset(address, counts, splits, excluded, config, code, uuid)


def read_config(address: Address, storage: Storage) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A `dataset.yaml`, and the Python files that it names."""
    config = _document(storage, address)
    kind = config.get("sample_type") or config
    if not (isinstance(kind, dict) and isinstance(kind.get("__class__"), str)):
        example = "sample_type: {__module__: megatron.energon, __class__: TextSample}"
        raise Mistake(f"{address.location} does not say what its samples are. Write it as {example}")
    if not isinstance(config.get("subflavors") or {}, dict):
        raise Mistake(f"{address.location} has subflavors without names. Write them as {{name: value}}.")
    code = {
        setting: _need(storage, address / ".." / name.rsplit(":", 1)[0])
        for setting in CODE_SETTINGS
        if isinstance(name := config.get(setting), str)
    }
    return config, code


def _jsonl(address: Address, storage: Storage) -> PreparedDataset:
    name = posixpath.basename(address.location)
    if not (size := (address / ".." / f"{name}.idx").size(storage)) or address.size(storage) is None:
        raise Mistake(f"{address.location} is missing, or has no .idx. Run `energon prepare` on it.")
    return PreparedDataset(address, {name: size // 8 - 1}, {}, frozenset(), {"__class__": "CrudeWebdataset"}, {}, None)


def _need(storage: Storage, address: Address) -> bytes:
    if (content := address.read(storage)) is None:
        raise Mistake(f"{address.location} is missing. Check the name, or put it back.")
    return content


def _document(storage: Storage, *choices: Address) -> dict[str, Any]:
    address = next((each for each in choices if each.size(storage) is not None), None)
    if address is None and choices[0].location.endswith(".info.json"):
        place = (choices[0] / "../..").location
        raise Mistake(f"{place} is no Energon dataset, having no {META}/.info.json. Run `energon prepare` on it.")
    content = _need(storage, address := address or choices[0])
    try:
        found = json.loads(content) if address.location.endswith(".json") else yaml.load(content, _LOADER)
    except (ValueError, yaml.YAMLError) as error:
        raise Mistake(f"{address.location} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(found, dict):
        raise Mistake(f"{address.location} has no settings in it. Restore it.")
    return found


def expand(pattern: str) -> Iterator[str]:
    """Energon reads braces in the names of a split file, as in `shard-{000..127}.tar`."""
    if "{" not in pattern and "\\" not in pattern:
        return iter([pattern])
    from braceexpand import braceexpand

    return braceexpand(pattern)


def literal(name: str) -> str:
    """The reverse of `expand`."""
    return re.sub(r"[\\{}]", r"\\\g<0>", name)
