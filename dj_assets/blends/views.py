"""Ways of loading a dataset differently, written inside the blend's version. The dataset itself is never touched."""

import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dj_assets.energon.prepared import CRUDE, META, Address, PreparedDataset, literal
from dj_assets.energon.yaml_files import energon_yaml
from dj_assets.publish.dataset_version import index_uuid, info_json
from dj_assets.publish.version_writer import VersionWriter

FIELD_LOADER = """\
from megatron.energon.flavors.webdataset.field_access import field_access, split_field_access

FIELDS = {{name: split_field_access(place) for name, place in {fields!r}.items()}}


def sample_loader(raw):
    return {{name: field_access(raw, places) for name, places in FIELDS.items()}}


def part_filter(part):
    return any(place[0] == part for places in FIELDS.values() for place in places)
"""
PART_FILTER = """\
PARTS = {parts!r}


def part_filter(part):
    return PARTS is None or part in PARTS
"""
JOIN_MENDS = '''

def _mend_joins():
    """Two faults of joins in Energon 7.4.1. Each change applies only where Energon would raise."""
    from megatron.energon.flavors.webdataset import itar_reader, sample_loader

    reader, loader = itar_reader.JoinIndexFileITarReader, sample_loader.WebdatasetSampleLoaderDataset
    if hasattr(reader, "_joins_are_mended") or not hasattr(reader, "_get_item_by_sample_pointer"):
        return
    read, restore = reader._get_item_by_sample_pointer, loader.restore_sample

    def read_or_none(self, pointer, *args, **kwargs):
        """For `nonmatch: none` it marks a missing sample with -1, and then tries to read that."""
        return None if pointer.tar_file_id == -1 else read(self, pointer, *args, **kwargs)

    def restore_sample(self, key):
        """It puts the join's name in front of a sample's key, and then cannot restore a shuffle buffer."""
        return restore(self, key[1:] if key[0] == "JoinedWebdatasetFactory" else key)

    reader._get_item_by_sample_pointer, loader.restore_sample = read_or_none, restore_sample
    reader._joins_are_mended = True


_mend_joins()
'''


def split_config(splits: Mapping[str, Sequence[str]], excluded: Iterable[str]) -> str:
    parts = {split: list(map(literal, shards)) for split, shards in splits.items()}
    return json.dumps({"split_parts": parts, "exclude": sorted(map(literal, excluded))}, indent=2) + "\n"


def write_view(
    contents: VersionWriter, folder: str, data: PreparedDataset, split: str, excluded: Iterable[str], is_joined: bool
) -> str:
    """A dataset of one split in `folder`, over the other's shards. Gives its uuid."""
    here = Address(contents.task.output.locate(f"{contents.folder}/{folder}"), True)

    def moved(entry: str) -> str:
        shard, mark, key = entry.partition(".tar/")
        return (data.address / (shard + ".tar" * bool(mark))).seen_from(here) + f"/{key}" * bool(mark)

    uuid = index_uuid(f"{contents.folder}/{folder}")
    files: dict[str, str | bytes] = {
        ".info.json": info_json({moved(shard): count for shard, count in data.counts.items()}),
        "split.json": split_config(
            {split: [moved(s) for s in data.splits[split] if s in data.counts]}, map(moved, excluded)
        ),
        "index.uuid": uuid,
        **_loader_files(data, is_joined),
    }
    for name, content in files.items():
        contents.put(posixpath.join(folder, META, name), content)
    # A cooker may look up other samples of its own dataset.
    if data.sample_type == CRUDE and data.uuid is not None and not is_joined:
        index = (data.address / META / "index.sqlite").download(contents.task.context.storage, contents.task.draft())
        contents.place(posixpath.join(folder, META, "index.sqlite"), index)
    return uuid


def _loader_files(data: PreparedDataset, is_joined: bool) -> dict[str, str | bytes]:
    config: dict[str, Any] = dict(data.config)
    code = {f"{setting}.py": text for setting, text in data.code.items()}
    for setting in data.code:
        config[setting] = f"{setting}.py:{config[setting].rpartition(':')[2] if ':' in config[setting] else setting}"
    # A dataset's own Python files are the only code that Energon runs with nothing installed.
    if is_joined and "field_map" in config:
        code = {"fields.py": FIELD_LOADER.format(fields=config.pop("field_map")).encode()}
        config |= {"sample_loader": "fields.py:sample_loader", "part_filter": "fields.py:part_filter"}
    elif is_joined and not code:
        code = {"parts.py": PART_FILTER.format(parts=config.get("part_filter")).encode()}
        config["part_filter"] = "parts.py:part_filter"
    if is_joined:
        code[next(iter(code))] += JOIN_MENDS.encode()
    return {"dataset.yaml": energon_yaml(config), **code}
