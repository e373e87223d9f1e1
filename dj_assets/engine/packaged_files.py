"""Turns a source's listing into the files that hold its rows, where a download comes packaged with others.

A zip archive stands for the files in it. img2dataset writes each shard together with a table and statistics that
repeat its captions, and those are left out.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dj_assets.engine.path_patterns import is_ignored, without_save_to_disk_extras
from dj_assets.io.decompression import check_expansion
from dj_assets.io.source_file import SourceFile
from dj_assets.natural_order import natural_order
from dj_assets.store.hashing import hash_name
from dj_resources.storage.zip_folder import ZipFolder

IMG2DATASET_STATS = re.compile(r"(?P<shard>(?:.*/)?\d+)_stats\.json")


def is_zip_archive(file: SourceFile) -> bool:
    return file.name[-4:].lower() == ".zip" and file.entry.size > 0


def expand_zip_archives(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files, with each one named `*.zip` replaced by those in it, such as `data/all.zip/train.csv`."""
    expanded: list[SourceFile] = []
    for file in files:
        if is_zip_archive(file):
            expanded += sorted(_files_in_archive(file), key=lambda member: natural_order(member.name))
        else:
            expanded.append(file)
    return expanded


def _files_in_archive(archive: SourceFile) -> Iterator[SourceFile]:
    folder = ZipFolder(archive.folder, archive.entry)
    entries = without_save_to_disk_extras(list(folder.walk(lambda path: not is_ignored(path))))
    check_expansion(archive.label, archive.entry.size, sum(entry.size for entry in entries))
    for entry in entries:
        name = f"{archive.name}/{entry.path}"
        label = f"{archive.label}/{entry.path}"
        yield replace(archive, name=name, id=hash_name(name), label=label, folder=folder, entry=entry)


def without_img2dataset_extras(files: Sequence[SourceFile], listed: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files without those that repeat img2dataset's samples. `listed` also has the excluded files."""
    stats_names = [file.name for file in listed if file.name.endswith("_stats.json")]
    shards = {match["shard"] for match in map(IMG2DATASET_STATS.fullmatch, stats_names) if match}
    if shards:
        listed_names = {file.name for file in listed}
        shards = {shard for shard in shards if f"{shard}.parquet" in listed_names}
    if not shards:
        return list(files)

    names = {file.name for file in files}
    extras = {f"{shard}_stats.json" for shard in shards}
    for name in names:
        if name.endswith(".tar") and name.removesuffix(".tar") in shards:
            extras.add(name.removesuffix(".tar") + ".parquet")
        shard = name.rpartition("/")[0]
        if name.endswith(".json") and shard in shards:  # With `output_format=files`, each image has a JSON file.
            extras.update((f"{shard}.parquet", name.removesuffix(".json") + ".txt"))
    return [file for file in files if file.name not in extras]
