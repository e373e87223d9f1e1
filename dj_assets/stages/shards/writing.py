"""Writes one piece's shards in a single pass, with each sample's place noted for the index."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.engine.task import TaskContext
from dj_assets.recipe import ShardsConfig
from dj_assets.rows.media import form_of, unpack_parts
from dj_assets.rows.shapes import shape_of
from dj_assets.rows.splits import Splitter
from dj_assets.settings import quoted
from dj_assets.stages.shards import grouping, samples, tar
from dj_assets.store.blobs import BlobWriter, put_blob

if TYPE_CHECKING:
    from dj_assets.stages.shards.step import ShardsStep

TABLE_ROWS_PER_SAMPLE = 4096


def write_shards(task: TaskContext, step: ShardsStep, batches: Iterable[pa.RecordBatch], splitter: Splitter) -> None:
    """Leaves the facts `shards` (split, path, samples and index table), `splits` (counts), `parts` and `layout`.

    Where there are media it adds `media`, the names of those parts, and `forms`, the kinds of sample.
    """
    settings, source = step.dataset.shards, step.file.recipe.source(step.name)
    block = settings.rows_per_sample or (TABLE_ROWS_PER_SAMPLE if source.kind == "table" else None)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    forms, names = set[str](), set[str]()

    def split_rows() -> grouping.Stream:
        ordered = batches if settings.shuffle_seed is None else grouping.shuffled(task, batches, settings.shuffle_seed)
        for batch in ordered:
            if "layout" not in task.result.facts:
                _check_settings(step, samples.array_names(batch))
                task.result.facts["layout"] = shape_of(batch.schema)
            if (settings.pack or block) and arrays.has_content(batch, "_media"):
                setting = "pack" if settings.pack else "rows_per_sample"
                message = "this joins rows, which would lose their media. Remove it, or set source.media: []"
                raise step.file.error(message, "datasets", step.name, "shards", setting)
            for split, part in splitter.split(batch):
                counts[split].update(rows=part.num_rows, samples=0)
                if "tokens" in part.schema.names:
                    counts[split]["tokens"] += len(part["tokens"].flatten())
                yield split, part

    def encode(item: tuple[str, pa.RecordBatch]) -> tuple[str, tar.Packed]:
        split, batch = item
        keys, parts = samples.in_blocks(batch, block, bool(source.id)) if block else samples.one_per_sample(batch)
        if not arrays.has_content(batch, "_media"):
            forms.add("text")
            return split, tar.pack(keys, parts)
        media = list(map(unpack_parts, batch["_media"].to_pylist()))
        forms.update(map(form_of, media, arrays.lengths(batch["text"]) > 0, arrays.lengths(batch["_chat"]) > 0))
        names.update(name for own in media for name in own)
        return split, tar.with_media(tar.pack(keys, parts), media)

    stream = grouping.packed(split_rows(), settings.pack) if settings.pack else split_rows()
    stream = grouping.in_multiples(stream, block) if block else stream
    most = (block or 1) * (task.compute.batch_bytes // 1024)  # Headers make a batch of short rows many times larger.
    sliced = ((split, batch.slice(start, most)) for split, batch in stream for start in range(0, len(batch), most))
    writers: dict[str, _SplitWriter] = {}
    for split, packed in task.compute.map(encode, sliced):
        if split not in writers:
            writers[split] = _SplitWriter(task, settings, f"datasets/{step.name}/shards", split)
        writers[split].write(packed)
        counts[split].update(samples=len(packed.keys), bytes=packed.content_bytes)
        task.result.facts["parts"] = packed.parts
    task.result.facts["shards"] = [shard for split in sorted(writers) for shard in writers[split].finish()]
    task.result.facts["splits"] = counts
    if names:
        task.result.facts |= {"media": sorted(names), "forms": sorted(forms)}
    task.result.rows = sum(count["rows"] for count in counts.values())


def _check_settings(step: ShardsStep, array_names: list[str]) -> None:
    place = ("datasets", step.name, "shards")
    if step.dataset.shards.pack and "tokens" not in array_names:
        raise step.file.error('this needs an array called "tokens". Add a vocabulary.', *place, "pack")
    if step.dataset.shards.pack and len(array_names) > 1:
        message = f"this packs tokens alone, and the rows have {quoted(array_names)}. Set source.arrays: [tokens]"
        raise step.file.error(message, *place, "pack")
    if step.dataset.shards.rows_per_sample and (taken := [n for n in array_names if f"{n}_lengths" in array_names]):
        message = (
            f'a block has a part for the lengths of "{taken[0]}". Leave "{taken[0]}_lengths" out of source.arrays.'
        )
        raise step.file.error(message, *place, "rows_per_sample")
    if step.dataset.shards.rows_per_sample and not array_names:
        raise step.file.error("text goes one document to a sample. Remove it.", *place, "rows_per_sample")


class _SplitWriter:
    """Fills one shard after another. A shard takes as many samples as its limits allow, and always one."""

    def __init__(self, task: TaskContext, settings: ShardsConfig, directory: str, split: str) -> None:
        self._task, self._settings, self._directory, self._split = task, settings, directory, split
        self._shards: list[dict[str, str | int]] = []
        self._file: BlobWriter | None = None
        self._starts: list[arrays.Array] = []
        self._count = 0

    @property
    def _table(self) -> str:
        return f"index/{self._split}/{len(self._shards)}"

    def write(self, packed: tar.Packed) -> None:
        first = 0
        while first < len(packed.keys):
            self._file = self._file or self._task.blob()
            room = self._settings.max_bytes - len(tar.END) - self._file.size
            last = int(np.searchsorted(packed.starts, packed.starts[first] + room, "right")) - 1
            if self._settings.max_samples:
                last = min(last, first + self._settings.max_samples - self._count)
            last = max(last, first + (not self._count))
            if last > first:
                self._add(self._file, packed, first, last)
            if last < len(packed.keys):
                self._close(self._file)
            first = last

    def _add(self, file: BlobWriter, packed: tar.Packed, first: int, last: int) -> None:
        starts = packed.starts[first : last + 1] - packed.starts[first] + file.size
        file.write(packed.data[packed.starts[first] : packed.starts[last]])
        self._starts.append(starts[:-1])
        self._count += last - first
        places = {
            "start": starts[:-1],
            "size": np.diff(starts),
            "part_starts": packed.part_starts[first:last] + starts[:-1, None],
            "part_sizes": packed.part_sizes[first:last],
        }
        index = {"_key": packed.keys[first:last]} | {name: arrays.from_numpy(values) for name, values in places.items()}
        index["media"] = arrays.empties(last - first, arrays.BINARY)
        if packed.media:
            index["media"] = arrays.binaries(
                [json.dumps(own).encode() if own else b"" for own in packed.media[first:last]]
            )
        self._task.write(pa.record_batch(index), self._table)

    def _close(self, file: BlobWriter) -> None:
        offsets = np.concatenate([*self._starts, [file.size]]).astype("<u8").tobytes()
        file.write(tar.END)
        shard = file.finish(".tar", self._directory)
        self._task.result.files[shard.path] = shard
        self._task.result.files[f"{shard.path}.idx"] = put_blob(self._task.output, offsets, f"{shard.path}.idx")
        self._task.close_table(self._table)
        self._shards.append({"split": self._split, "path": shard.path, "samples": self._count, "index": self._table})
        self._file, self._starts, self._count = None, [], 0

    def finish(self) -> list[dict[str, str | int]]:
        if self._file:
            self._close(self._file)
        return self._shards
